"""Where a model's photos came from, and what is left there to score it on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.data.catalogue import Catalogue
from rp2f.data.digests import FILE, Seen
from rp2f.data.images import ImageSet
from rp2f.data.intake import by_class
from rp2f.data.ledger import lots
from rp2f.data.photos import Files, Listing, Photos, listed_for_scoring
from rp2f.data.reader import Reader
from rp2f.data.sources import READERS, is_official
from rp2f.data.sources.folders import holds_any
from rp2f.errors import InputError
from rp2f.options.data import DataOptions, DatasetName


class Scorable(NamedTuple):
    images: ImageSet
    lacking: Tensor  # the file digests of more, whose classes the model does not have


@dataclass(frozen=True)
class Origin:
    """The data that one `fit` or `learn` read.

    Args:
        root: None for a checkpoint that has left its run's folder.
        unrecorded: Its classes, if format 1 learnt them and so recorded no digests.
        held_out: What format 1 has instead: the path and CRC-32 of each file that was held out of
            a training folder, by its position there. None in later formats.
        images: The folder of a CSV file's images, if one was given.
    """

    dataset: DatasetName
    root: str | None
    columns: Sequence[str] = DataOptions.columns
    unrecorded: list[str] = field(default_factory=list)
    held_out: dict[str, int] | None = None
    images: str | None = None

    @property
    def is_gone(self) -> bool:
        return self.dataset == "folders" and not (self.root and Path(self.root).exists())

    def test_images(self, model: Catalogue, reader: Reader, holdout: float) -> Scorable:
        """Read what is left here. A photo whose label was corrected counts with the new one.

        Of a class that the model has lost, the `holdout` share of the training photos counts.
        """
        if self.root is None and self.dataset != "digits":
            raise InputError("only that run's folder says where they are.")
        if self.dataset != "folders":
            return _public(self.dataset, Path(self.root or ""), model, reader)
        options = DataOptions("folders", columns=self.columns, images=self.images)
        options.case_sensitive = model.case_sensitive
        # Whatever the listing leaves out was reported when the photos were learnt.
        listing, has_test = listed_for_scoring(
            Path(self.root or ""), options, model.names, Reader()
        )
        if listing.predicted is not None:
            return Scorable(none := ImageSet.empty(model.classes), none.keys)
        with reader.forgiving():
            images, lacking = _labelled(listing, model, [self], reader)
        known = model.ledger.labels_of(images.keys)
        lacking = lacking[lots(lacking) < (1 if has_test else holdout)]
        moved = torch.isin(lacking, model.ledger.digests[:, FILE])  # to a class that it has
        images = replace(images, labels=known.where(known >= 0, images.labels))
        return Scorable(images, lacking[~moved])

    def unlearnt(self, folder: Path, files: Files, reader: Reader) -> Files:
        """The files that are worth reading. The reader leaves out those that were `seen`."""
        return files


def distinct(origins: Sequence[Origin]) -> list[Origin]:
    """The last of each place, without the folders that are gone."""
    found = {(each.dataset, each.root, *each.unrecorded): each for each in origins}
    return [each for each in found.values() if each.unrecorded or not each.is_gone]


def checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def public_test_images(dataset: str, root: Path, reader: Reader) -> ImageSet:
    """An official test set is scored whole, as in the literature, though CIFAR-100's has twins."""
    seen, reader.seen = reader.seen, Seen()
    try:
        images = READERS[dataset](root, "test", reader).with_digests()
    finally:
        reader.seen = seen
    return images if is_official(dataset, images) else reader.unseen(images)


def images_to_score(
    root: Photos, options: DataOptions, model: Catalogue, origins: Sequence[Origin], reader: Reader
) -> Scorable:
    """From a place that the user names: labelled photos, or the public data set in a new place."""
    first = origins[0].dataset if origins else "folders"
    if first != "folders" and isinstance(root, Path) and not root.is_file():
        moved = not origins[1:] and first.startswith("cifar") and (root / "test").is_dir()
        if moved or not holds_any(root, model.names):
            return _public(first, root, model, reader)
    listing, _ = listed_for_scoring(root, options, model.names, reader)
    if listing.predicted is not None:
        raise InputError(
            f"`rp2f predict` wrote {root}, so its labels are a model's own answers and give no "
            "score. Once every row has been checked, delete its `confidence` column."
        )
    return _labelled(listing, model, origins, reader)


def _public(dataset: str, root: Path, model: Catalogue, reader: Reader) -> Scorable:
    everything = public_test_images(dataset, root, reader)
    images = everything.select(model.classes, model.after_edits)
    return Scorable(images, everything.digests[~torch.isin(everything.rows, images.rows), FILE])


def _labelled(
    listing: Listing, model: Catalogue, origins: Sequence[Origin], reader: Reader
) -> Scorable:
    files = listing.train
    for origin in origins:
        files = origin.unlearnt(listing.place or Path(), files, reader)
    own = by_class(files, model, reader, model.classes)
    images = reader.unseen(reader.read(own)).select(model.classes)
    # The others are only counted, so they are read at the smallest size and may be broken.
    counter = Reader(replace(reader.preprocessing, size=(16, 16)), skip_broken=True)
    taken = {*chain(*own.values())}
    rest = {name: [file for file in listed if file not in taken] for name, listed in files.items()}
    others = counter.read(rest).digests[:, [FILE]]
    return Scorable(images, others[~reader.seen.among(others)].unique())
