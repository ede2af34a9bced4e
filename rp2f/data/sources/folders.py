"""A user's own images, in one folder for each class."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

from rp2f.data.images import ImageSet
from rp2f.data.layout import Layout, class_folders, class_name, subfolders
from rp2f.data.reader import Reader
from rp2f.errors import InputError, some

# The test images that were held out of a training folder: each one's path there, and its CRC-32.
HeldOut = dict[str, int]


def training_classes(root: Path) -> list[str]:
    layout = Layout.of(root)
    if layout.train is None:
        raise InputError(f"{root} has no train/ folder.")
    classes = list(class_folders(layout.train))
    if not classes:
        raise InputError(f"{layout.train} has no class folders: put each class's images in one.")
    tested = class_folders(layout.test) if layout.test else {}
    if missing := [repr(name) for name in tested if name not in set(classes)]:
        raise InputError(f"{layout.train} lacks classes that {layout.test} has: {some(missing)}.")
    return classes


def read_training_folder(
    root: Path, classes: Sequence[str], reader: Reader, holdout: float, *, with_test: bool
) -> tuple[ImageSet, ImageSet, HeldOut]:
    """The training and the test images. With no test folder, some of each class are held out."""
    layout = Layout.of(root)
    assert layout.train is not None
    if layout.unused:
        reader.note(f"Not using {some([str(folder) for folder in layout.unused])}.")
    if layout.train == root and any(
        f.name.lower() == "train" and subfolders(f) for f in subfolders(root)
    ):
        reader.note(
            f"{root} is read as class folders, one of them called train. "
            "If that one holds the classes, point --data.root at it."
        )
    train, paths = reader.read(reader.list_classes(layout.train, classes))
    if layout.test is None and holdout:
        train, test = train.split(holdout)
        held = [Path(paths[row]) for row in test.rows.tolist()]
        return train, test, {path.relative_to(root).as_posix(): _checksum(path) for path in held}
    if layout.test is None or not with_test:
        return train, ImageSet.empty(classes), {}
    return train, reader.read(reader.list_classes(layout.test, classes))[0], {}


def holds_any(root: Path, classes: Collection[str]) -> bool:
    layout = Layout.of(root)
    folder = layout.test or layout.train
    return folder is not None and any(name in classes for name in class_folders(folder))


def read_test_folder(
    root: Path, classes: Sequence[str], reader: Reader, held_out: HeldOut, *, trained_on: bool
) -> ImageSet:
    """Whichever of the classes the folder holds, but never images that the model trained on.

    A training folder is one that is known to be, or that holds some of the held-out images. Only
    those are read from it.
    """
    layout = Layout.of(root)
    if layout.test and not (trained_on and held_out):
        return reader.read(reader.list_classes(layout.test, classes))[0]
    files: dict[str, list[str]] = {}
    for name, checksum in held_out.items():
        if (root / name).is_file() and _checksum(root / name) == checksum:
            label = Path(name).parts[0 if layout.train == root else 1]
            files.setdefault(class_name(label), []).append(str(root / name))
    if files:
        reader.note(f"The model trained on {root}, so only the images held out there are scored.")
    elif not trained_on and layout.train == root:
        files = reader.list_classes(root, classes)
    return reader.read(files)[0]


def _checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())
