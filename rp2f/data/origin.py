"""Where a model's photos came from, and what is left there to score it on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rp2f.data.catalogue import Catalogue, after
from rp2f.data.digests import Seen
from rp2f.data.images import ImageSet
from rp2f.data.intake import by_class
from rp2f.data.photos import table_files
from rp2f.data.reader import Reader
from rp2f.data.sources import READERS, is_official
from rp2f.data.sources.folders import holds_any, scored_folder
from rp2f.errors import InputError
from rp2f.options.data import DataOptions, DatasetName

Files = dict[str, list[str]]


@dataclass(frozen=True)
class Origin:
    """The data that one `fit` or `learn` read.

    Args:
        root: None for a checkpoint that has left its run's folder.
        unrecorded: Its classes, if format 1 learnt them and so recorded no digests.
        held_out: What format 1 has instead: the path and CRC-32 of each file that was held out of
            a training folder, by its position there. None in later formats.
    """

    dataset: DatasetName
    root: str | None
    columns: Sequence[str] = DataOptions.columns
    unrecorded: list[str] = field(default_factory=list)
    held_out: dict[str, int] | None = None

    @property
    def is_gone(self) -> bool:
        return self.dataset == "folders" and not (self.root and Path(self.root).exists())

    def test_images(self, model: Catalogue, reader: Reader) -> ImageSet:
        """A photo whose label was corrected since counts with the new one."""
        if self.root is None and self.dataset != "digits":
            raise InputError("only that run's folder says where they are.")
        if self.dataset != "folders":
            return _public(self.dataset, Path(self.root or ""), model, reader)
        images = _labelled(Path(self.root or ""), self.columns, model, [self], reader)
        known = model.ledger.labels_of(images.keys)
        return replace(images, labels=known.where(known >= 0, images.labels))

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
    root: Path, columns: Sequence[str], model: Catalogue, origins: Sequence[Origin], reader: Reader
) -> ImageSet:
    """From a place that the user names: labelled photos, or the public data set in a new place."""
    if origins and (first := origins[0].dataset) != "folders" and not root.is_file():
        moved = not origins[1:] and first.startswith("cifar") and (root / "test").is_dir()
        if moved or not holds_any(root, model.names):
            return _public(first, root, model, reader)
    return _labelled(root, columns, model, origins, reader)


def _public(dataset: str, root: Path, model: Catalogue, reader: Reader) -> ImageSet:
    images = public_test_images(dataset, root, reader)
    return images.select(model.classes, partial(after, model.edits))


def _labelled(
    root: Path, columns: Sequence[str], model: Catalogue, origins: Sequence[Origin], reader: Reader
) -> ImageSet:
    if root.is_file():
        folder, files = root, table_files(root, columns, model.names, reader)
    else:
        folder = scored_folder(root, model.names)
        files = reader.list_classes(folder, model.names)
    for origin in origins:
        files = origin.unlearnt(folder, files, reader)
    images = reader.read(by_class(files, model, reader, model.classes))
    return reader.unseen(images).select(model.classes)
