"""Data that is split by position, as it never grows: public sets, and format 1's folders."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from rp2f.data.digests import PIXELS
from rp2f.data.images import ImageSet
from rp2f.data.intake import Intake
from rp2f.data.ledger import Ledger, Use, positions
from rp2f.data.origin import checksum, public_test_images
from rp2f.data.photos import Listing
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


def folder_split(root: Path, listing: Listing, reader: Reader, holdout: float) -> Split:
    """For a run that format 1 began."""
    with reader.training():
        train = reader.read(listing.train)
    held = ImageSet.empty([])
    if holdout and not listing.test:
        train, held = train.split_by_position(holdout)
    files = {Path(file).relative_to(root).as_posix(): checksum(Path(file)) for file in held.names}
    listed = listing.test
    return Split(train, lambda: reader.unseen(reader.read(listed()) if listed else held), files)


def whole_intake(taught: ImageSet, validation: ImageSet) -> Intake:
    """Such data is learnt whole. So that copies count too, each gets a key of its own."""
    images = ImageSet.joined([taught, validation])
    digests = images.digests
    keys = digests[:, PIXELS]
    while (copies := positions(keys, keys) != torch.arange(len(keys))).any():
        keys += copies
    assert images.source_digests is not None
    everything = images.source_digests.index_put((images.rows,), digests)
    uses = torch.where(torch.arange(len(images)) < len(taught), Use.TAUGHT, Use.VALIDATION)
    return Intake(
        replace(images, source_digests=everything), Ledger.of(digests, images.labels, uses)
    )


def require_images(images: ImageSet, root: Path, kind: str) -> None:
    if empty := [repr(name) for name, count in images.counts().items() if not count]:
        raise InputError(f"{root} has no {kind} images of the class {some(empty)}.")
