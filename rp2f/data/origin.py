"""Where a model's classes came from, and what is left there to score them on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources import READERS
from rp2f.data.sources.folders import HeldOut, holds_any, read_test_folder


@dataclass(frozen=True)
class Origin:
    """The data that one `fit` or `learn` read. A checkpoint has one for each."""

    dataset: str
    root: str
    classes: list[str]
    held_out: HeldOut = field(default_factory=dict)

    def test_images(self, reader: Reader) -> ImageSet:
        root = Path(self.root)
        if self.dataset == "folders":
            return read_test_folder(root, self.classes, reader, self.held_out, trained_on=True)
        return READERS[self.dataset](root, "test", reader)


def images_to_score(root: Path, origins: Sequence[Origin], reader: Reader) -> ImageSet:
    """From a folder that the user names: class folders, or the public data set in a new place."""
    classes = [name for origin in origins for name in origin.classes]
    if origins[0].dataset != "folders" and not (root.is_dir() and holds_any(root, set(classes))):
        return READERS[origins[0].dataset](root, "test", reader)
    held_out = {name: crc for origin in origins for name, crc in origin.held_out.items()}
    trained_on = any(root.resolve() == Path(origin.root).resolve() for origin in origins)
    return read_test_folder(root, classes, reader, held_out, trained_on=trained_on)
