"""Where a model's images came from, and reading what is left there to score it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.config.options import DataOptions, DatasetName
from rp2f.console import ignore
from rp2f.errors import InputError, first_few
from rp2f.images.inputs import Files
from rp2f.images.labelled_files import LabelledFiles, Photos, list_for_scoring
from rp2f.images.layout import holds_any_class
from rp2f.index.classes import ClassRegistry
from rp2f.index.digests import FILE
from rp2f.index.image_index import hash_fraction
from rp2f.index.image_set import ImageSet
from rp2f.index.new_images import by_class
from rp2f.index.reader import ImageReader


class Scorable(NamedTuple):
    images: ImageSet
    lacking: Tensor  # the file digests of the other images, whose classes the model lacks


class FixedSplit(NamedTuple):
    """A split that does not depend on the images' content, because the data never grows.

    `test` is called only if the run is scored on test images, once `reader.seen` holds `train`.
    """

    source: "DataSource"
    train: ImageSet
    test: Callable[[], ImageSet]


@dataclass(frozen=True)
class DataSource:
    """The data that one `fit` or `learn` read.

    Args:
        root: Where the data was, or None for a checkpoint that was moved out of its run's folder.
        unrecorded: The data's classes, if no digests of their images were recorded.
        held_out: In that case, the path and CRC-32 of each file that was held out.
        images: The folder of a CSV file's images, if one was given.
    """

    dataset: DatasetName
    root: str | None
    columns: tuple[str, str] = ("path", "label")
    unrecorded: list[str] = field(default_factory=list)
    held_out: dict[str, int] | None = None
    images: str | None = None

    def fixed_split(
        self,
        list_files: Callable[[Sequence[str]], LabelledFiles],
        reader: ImageReader,
        holdout: float,
    ) -> FixedSplit | None:
        """Read a public data set. Return None for a user's images, which are split by content."""
        if self.dataset == "folders":
            return None
        root = Path(self.root or "")
        from rp2f.data.public import READERS, read_test_split  # torchvision is slow to import

        with reader.detecting_bit_depth():
            train = READERS[self.dataset](root, "train", reader).with_digests()

        def test() -> ImageSet:
            images = read_test_split(self.dataset, root, reader)
            require_images(train.select(images.classes), root, "training")
            require_images(images.select(train.classes), root, "test")
            return images

        return FixedSplit(self, train, test)

    def test_images(self, model: ClassRegistry, reader: ImageReader, holdout: float) -> Scorable:
        """Read the test images that are still here, with any labels that were corrected since.

        Without a test split, only the `holdout` share of a removed class counts as `lacking`.
        """
        if self.root is None and self.dataset != "digits":
            raise InputError("the checkpoint is outside its run's folder, which has their path.")
        root = Path(self.root or "")
        if self.dataset != "folders":
            return _read_public(self.dataset, root, model, reader)
        options = DataOptions("folders", columns=self.columns, images=self.images)
        options.case_sensitive = model.case_sensitive
        # Whatever the listing leaves out was reported when the images were learnt.
        labelled, has_test = list_for_scoring(root, options, model.names, ignore)
        if labelled.predicted is not None:
            return Scorable(none := ImageSet.empty(model.classes), none.keys)
        images, lacking = _read_labelled(labelled, model, [self], reader, may_be_gone=True)
        known = model.index.labels_of(images.keys)
        lacking = lacking[hash_fraction(lacking) < (1 if has_test else holdout)]
        moved = torch.isin(lacking, model.index.digests[:, FILE])  # to a class that the model has
        images = replace(images, labels=known.where(known >= 0, images.labels))
        return Scorable(images, lacking[~moved])

    def scorable_files(self, folder: Path, files: Files, reader: ImageReader) -> Files:
        """Return the files that may be scored. A source without digests drops learnt ones here."""
        return files


def distinct_sources(sources: Sequence[DataSource]) -> list[DataSource]:
    """Keep the last source for each place, and drop the folders that no longer exist."""
    last = {(each.dataset, each.root, *each.unrecorded): each for each in sources}.values()
    return [
        each
        for each in last
        if each.unrecorded or each.dataset != "folders" or (each.root and Path(each.root).exists())
    ]


def require_images(images: ImageSet, root: Path, kind: str) -> None:
    if empty := [repr(name) for name, count in images.counts().items() if not count]:
        raise InputError(f"{root} has no {kind} images of the class {first_few(empty)}.")


def images_to_score(
    root: Photos,
    options: DataOptions,
    model: ClassRegistry,
    sources: Sequence[DataSource],
    reader: ImageReader,
) -> Scorable:
    """Read the labelled images that a user names, or the model's public data set in a new place."""
    first = sources[0].dataset if sources else "folders"
    if first != "folders" and isinstance(root, Path) and not root.is_file():
        moved = not sources[1:] and first.startswith("cifar") and (root / "test").is_dir()
        if moved or not holds_any_class(root, model.names):
            return _read_public(first, root, model, reader)
    labelled, _ = list_for_scoring(root, options, model.names, reader.warn)
    if labelled.predicted is not None:
        raise InputError(
            f"`rp2f predict` wrote {root}, so its labels are a model's own answers and give no "
            "score. Once every row has been checked, delete its `confidence` column."
        )
    return _read_labelled(labelled, model, sources, reader, may_be_gone=False)


def _read_public(dataset: str, root: Path, model: ClassRegistry, reader: ImageReader) -> Scorable:
    from rp2f.data.public import read_test_split

    everything = read_test_split(dataset, root, reader)
    images = everything.select(model.classes, model.after_edits)
    return Scorable(images, everything.digests[~torch.isin(everything.rows, images.rows), FILE])


def _read_labelled(
    labelled: LabelledFiles,
    model: ClassRegistry,
    sources: Sequence[DataSource],
    reader: ImageReader,
    may_be_gone: bool,
) -> Scorable:
    files = labelled.train
    for source in sources:
        files = source.scorable_files(labelled.place or Path(), files, reader)
    known = by_class(files, model, reader, model.classes)
    images = reader.unseen(reader.read(known, may_be_gone=may_be_gone)).select(model.classes)
    # Images of other classes are only counted, so they are read small and may be broken.
    counter = ImageReader(replace(reader.preprocessing, size=(16, 16)), skip_broken=True)
    taken = {*chain(*known.values())}
    rest = {name: [file for file in listed if file not in taken] for name, listed in files.items()}
    others = counter.read(rest).digests[:, [FILE]]
    return Scorable(images, others[~reader.seen.among(others)].unique())
