"""Where a model's photos came from, and what is left there to score it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.config.options import DataOptions, DatasetName
from rp2f.console import ignore
from rp2f.data.public import READERS, is_official
from rp2f.errors import InputError, first_few
from rp2f.images.labelled_files import Files, LabelledFiles, Photos, list_for_scoring
from rp2f.images.layout import holds_any
from rp2f.index.classes import ClassRegistry
from rp2f.index.digests import FILE, DigestSet
from rp2f.index.image_index import hash_fraction
from rp2f.index.image_set import ImageSet
from rp2f.index.new_images import by_class
from rp2f.index.reader import ImageReader


class Scorable(NamedTuple):
    images: ImageSet
    lacking: Tensor  # the file digests of more, whose classes the model does not have


class FixedSplit(NamedTuple):
    """Images that are learnt whole and split by position, since their source never grows.

    `test` is called only if the run is scored on test images, once the reader knows `train`.
    """

    source: "DataSource"
    train: ImageSet
    test: Callable[[], ImageSet]


@dataclass(frozen=True)
class DataSource:
    """The data that one `fit` or `learn` read.

    Args:
        root: None for a checkpoint that has left its run's folder.
        unrecorded: Its classes, if no digests of their images were recorded.
        held_out: In that case, the path and CRC-32 of each file that was held out.
        images: The folder of a CSV file's images, if one was given.
    """

    dataset: DatasetName
    root: str | None
    columns: tuple[str, str] = ("path", "label")
    unrecorded: list[str] = field(default_factory=list)
    held_out: dict[str, int] | None = None
    images: str | None = None

    @property
    def is_gone(self) -> bool:
        return self.dataset == "folders" and not (self.root and Path(self.root).exists())

    def fixed_split(
        self,
        list_files: Callable[[Sequence[str]], LabelledFiles],
        reader: ImageReader,
        holdout: float,
    ) -> FixedSplit | None:
        """Read a public data set. A user's photos have no fixed split: their content decides."""
        if self.dataset == "folders":
            return None
        root = Path(self.root or "")
        with reader.training():
            train = READERS[self.dataset](root, "train", reader).with_digests()

        def test() -> ImageSet:
            images = _public_test_images(self.dataset, root, reader)
            require_images(train.select(images.classes), root, "training")
            require_images(images.select(train.classes), root, "test")
            return images

        return FixedSplit(self, train, test)

    def test_images(self, model: ClassRegistry, reader: ImageReader, holdout: float) -> Scorable:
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
        labelled, has_test = list_for_scoring(Path(self.root or ""), options, model.names, ignore)
        if labelled.predicted is not None:
            return Scorable(none := ImageSet.empty(model.classes), none.keys)
        with reader.forgiving():
            images, lacking = _labelled(labelled, model, [self], reader)
        known = model.index.labels_of(images.keys)
        lacking = lacking[hash_fraction(lacking) < (1 if has_test else holdout)]
        moved = torch.isin(lacking, model.index.digests[:, FILE])  # to a class that it has
        images = replace(images, labels=known.where(known >= 0, images.labels))
        return Scorable(images, lacking[~moved])

    def unlearnt(self, folder: Path, files: Files, reader: ImageReader) -> Files:
        """The files that are worth reading. The reader leaves out those that were `seen`."""
        return files


def distinct(sources: Sequence[DataSource]) -> list[DataSource]:
    """The last of each place, without the folders that are gone."""
    found = {(each.dataset, each.root, *each.unrecorded): each for each in sources}
    return [each for each in found.values() if each.unrecorded or not each.is_gone]


def require_images(images: ImageSet, root: Path, kind: str) -> None:
    if empty := [repr(name) for name, count in images.counts().items() if not count]:
        raise InputError(f"{root} has no {kind} images of the class {first_few(empty)}.")


def _public_test_images(dataset: str, root: Path, reader: ImageReader) -> ImageSet:
    """An official test set is scored whole, as in the literature, though CIFAR-100's has twins."""
    seen, reader.seen = reader.seen, DigestSet()
    try:
        images = READERS[dataset](root, "test", reader).with_digests()
    finally:
        reader.seen = seen
    return images if is_official(dataset, images) else reader.unseen(images)


def images_to_score(
    root: Photos,
    options: DataOptions,
    model: ClassRegistry,
    sources: Sequence[DataSource],
    reader: ImageReader,
) -> Scorable:
    """From a place that the user names: labelled photos, or the public data set in a new place."""
    first = sources[0].dataset if sources else "folders"
    if first != "folders" and isinstance(root, Path) and not root.is_file():
        moved = not sources[1:] and first.startswith("cifar") and (root / "test").is_dir()
        if moved or not holds_any(root, model.names):
            return _public(first, root, model, reader)
    labelled, _ = list_for_scoring(root, options, model.names, reader.warn)
    if labelled.predicted is not None:
        raise InputError(
            f"`rp2f predict` wrote {root}, so its labels are a model's own answers and give no "
            "score. Once every row has been checked, delete its `confidence` column."
        )
    return _labelled(labelled, model, sources, reader)


def _public(dataset: str, root: Path, model: ClassRegistry, reader: ImageReader) -> Scorable:
    everything = _public_test_images(dataset, root, reader)
    images = everything.select(model.classes, model.after_edits)
    return Scorable(images, everything.digests[~torch.isin(everything.rows, images.rows), FILE])


def _labelled(
    labelled: LabelledFiles,
    model: ClassRegistry,
    sources: Sequence[DataSource],
    reader: ImageReader,
) -> Scorable:
    files = labelled.train
    for source in sources:
        files = source.unlearnt(labelled.place or Path(), files, reader)
    own = by_class(files, model, reader, model.classes)
    images = reader.unseen(reader.read(own)).select(model.classes)
    # The others are only counted, so they are read at the smallest size and may be broken.
    counter = ImageReader(replace(reader.preprocessing, size=(16, 16)), skip_broken=True)
    taken = {*chain(*own.values())}
    rest = {name: [file for file in listed if file not in taken] for name, listed in files.items()}
    others = counter.read(rest).digests[:, [FILE]]
    return Scorable(images, others[~reader.seen.among(others)].unique())
