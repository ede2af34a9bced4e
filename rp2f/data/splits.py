"""A data set's training images, and how to get its test images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rp2f.data.images import ImageSet
from rp2f.data.layout import Layout
from rp2f.data.origin import checksum, public_test_images
from rp2f.data.reader import Reader
from rp2f.data.sources import READERS
from rp2f.errors import InputError, some


@dataclass(frozen=True)
class Split:
    """`test` is called only if the run is scored on them, and once the reader knows `train`."""

    train: ImageSet
    test: Callable[[], ImageSet]
    held_out: dict[str, int] | None = None  # as in `Origin`


def public_split(dataset: str, root: Path, reader: Reader) -> Split:
    with reader.training():
        train = READERS[dataset](root, "train", reader).with_digests()

    def test() -> ImageSet:
        images = public_test_images(dataset, root, reader)
        require_images(train.select(images.classes), root, "training")
        require_images(images.select(train.classes), root, "test")
        return images

    return Split(train, test)


def folder_split(
    root: Path,
    layout: Layout,
    classes: Sequence[str],
    reader: Reader,
    holdout: float,
    *,
    by_position: bool,
) -> Split:
    """With no test folder, a share is held out. A run that format 1 began does so `by_position`."""
    assert layout.train is not None
    if layout.unused:
        reader.note(f"Not using {some([str(folder) for folder in layout.unused])}.")
    with reader.training():
        train, paths = reader.read(reader.list_classes(layout.train, classes))
    held = ImageSet.empty(classes)
    if holdout and not layout.test:
        train, held = (
            train.split_by_position(holdout) if by_position else train.split_by_content(holdout, 0)
        )

    def test() -> ImageSet:
        if not layout.test:
            return reader.unseen(held)
        return reader.unseen(reader.read(reader.list_classes(layout.test, classes))[0])

    if not by_position:
        return Split(train, test)
    files = [Path(paths[row]) for row in held.rows.tolist()]
    return Split(train, test, {file.relative_to(root).as_posix(): checksum(file) for file in files})


def require_images(images: ImageSet, root: Path, kind: str) -> None:
    if empty := [repr(name) for name, count in images.counts().items() if not count]:
        raise InputError(f"{root} has no {kind} images of the class {some(empty)}.")
