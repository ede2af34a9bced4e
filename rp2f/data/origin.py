"""Where a model's classes came from, and what is left there to score them on."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from rp2f.data.digests import Seen
from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources import READERS, is_official
from rp2f.data.sources.folders import holds_any, scored_folder
from rp2f.errors import InputError
from rp2f.options.data import DatasetName

Files = dict[str, list[str]]


@dataclass(frozen=True)
class Origin:
    """The data that one `fit` or `learn` read.

    Args:
        root: None for a checkpoint that has left its run's folder.
        seen: The digests of each class's training and validation images. Format 1 has none.
        held_out: What format 1 has instead: the path and CRC-32 of each file that was held out of
            a training folder, by its position there. None in later formats.
    """

    dataset: DatasetName
    root: str | None
    classes: list[str]
    seen: dict[str, Tensor] | None
    held_out: dict[str, int] | None = None

    def limited_to(self, classes: Collection[str]) -> "Origin":
        kept = [name for name in self.classes if name in classes]
        return replace(self, classes=kept, seen=self.seen and {n: self.seen[n] for n in kept})

    def test_images(self, reader: Reader) -> ImageSet:
        if self.root is None and self.dataset != "digits":
            raise InputError("only that run's folder says where they are.")
        if self.dataset == "folders":
            return _from_folder(Path(self.root or ""), self.classes, [self], reader)
        return public_test_images(self.dataset, Path(self.root or ""), reader)

    def unlearnt(self, folder: Path, files: Files, reader: Reader) -> Files:
        """The files that are worth reading. The reader leaves out those that were `seen`."""
        return files


def checksum(file: Path) -> int:
    return zlib.crc32(file.read_bytes())


def seen_by(origins: Iterable[Origin], *more: Tensor) -> Seen:
    return Seen([*more, *(each for origin in origins for each in (origin.seen or {}).values())])


def public_test_images(dataset: str, root: Path, reader: Reader) -> ImageSet:
    """An official test set is scored whole, as in the literature, though CIFAR-100's has twins."""
    seen, reader.seen = reader.seen, Seen()
    try:
        images = READERS[dataset](root, "test", reader).with_digests()
    finally:
        reader.seen = seen
    return images if is_official(images) else reader.unseen(images)


def images_to_score(root: Path, origins: Sequence[Origin], reader: Reader) -> ImageSet:
    """From a folder that the user names: class folders, or the public data set in a new place."""
    first, classes = origins[0], [name for origin in origins for name in origin.classes]
    if first.dataset != "folders":
        moved = not origins[1:] and first.dataset.startswith("cifar") and (root / "test").is_dir()
        if moved or not holds_any(root, classes):
            return public_test_images(first.dataset, root, reader)
    return _from_folder(root, classes, origins, reader)


def _from_folder(
    root: Path, classes: Sequence[str], origins: Sequence[Origin], reader: Reader
) -> ImageSet:
    folder = scored_folder(root, classes)
    files = reader.list_classes(folder, classes)
    for origin in origins:
        files = origin.unlearnt(folder, files, reader)
    return reader.unseen(reader.read(files)[0])
