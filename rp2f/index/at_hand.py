"""The photos of an update that can train the encoder, and whether they are enough for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rp2f.errors import counted
from rp2f.images.inputs import ImageItem
from rp2f.index.digests import FILE
from rp2f.index.image_index import ImageIndex, Use, hash_fraction
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader

FEWEST_IN_CLASS = 3  # a class with fewer photos shows too little of what they have in common
_JOINING = 2  # how many other photos may join each fresh one, which bounds an update's time


def teaching_classes(counts: Sequence[int]) -> int:
    """Count the classes that have enough photos to teach the encoder something."""
    return sum(count >= FEWEST_IN_CLASS for count in counts)


def shortfall(fresh: int, counts: Sequence[int], least: int) -> str:
    """Say why photos are too few to train adapters on, or return "" if they are enough.

    `counts` has each class's photos, and the encoder has not trained on `fresh` of them.
    """
    if fresh < least:
        return f"it needs {least:,} photos that it has not trained on, and has {fresh:,}"
    if teaching_classes(counts) < 2:
        return f"it needs {counted(FEWEST_IN_CLASS, 'photo')} each of at least two classes"
    return ""


@dataclass(frozen=True)
class KnownImages:
    """The images of an input that the model knows already: `files` with their `keys`, and others.

    The files were recognised without decoding them, and the `decoded` images by their pixels.
    """

    files: Sequence[ImageItem]
    keys: Tensor
    decoded: ImageSet

    @classmethod
    def none(cls) -> "KnownImages":
        return cls([], torch.empty(0, dtype=torch.long), ImageSet.empty([]))

    @property
    def all_keys(self) -> Tensor:
        return torch.cat([self.keys, self.decoded.keys]).unique()

    def read(self, wanted: Tensor, reader: ImageReader) -> ImageSet:
        """Return the images with the wanted keys, under no meaningful label."""
        rows = torch.isin(self.keys, wanted).nonzero().flatten().tolist()
        read = reader.read({"": [self.files[row] for row in rows]})
        return ImageSet.joined([read, self.decoded.take(torch.isin(self.decoded.keys, wanted))])


@dataclass(frozen=True)
class Selection:
    """The images that one lesson would take from an update, as rows of the updated index.

    Args:
        trainable: Marks those that are not held out.
        fresh: Marks the trainable ones that the encoder has not trained on under their label.
    """

    rows: ImageIndex
    trainable: Tensor
    fresh: Tensor

    @classmethod
    def of(
        cls, index: ImageIndex, new: Tensor, known: Tensor, corrected: Tensor, classes: int
    ) -> "Selection":
        """Select among the keys of `new` and `known` images, in the first `classes` classes.

        It takes all new and all fresh images, and as many of the others as may join them.
        """
        is_new, trainable = torch.isin(index.keys, new), index.trainable
        offered = index.learnt & (index.labels < classes) & (is_new | torch.isin(index.keys, known))
        untrained = (index.uses < Use.IN_WEIGHTS) | torch.isin(index.keys, corrected)
        fresh = offered & trainable & untrained
        chosen = fresh | (offered & is_new)
        others = (offered & ~chosen).nonzero().flatten()
        chosen[others[_in_turns(index.take(others))[: _JOINING * int(fresh.sum())]]] = True
        return cls(index.take(chosen), trainable[chosen], fresh[chosen])

    def shortfall(self, least: int) -> str:
        counts = self.rows.labels[self.trainable].bincount().tolist()
        return shortfall(int(self.fresh.sum()), counts, least)


def _in_turns(rows: ImageIndex) -> Tensor:
    """Return an order of the rows in which the classes take turns, and hashes decide the rest."""
    order = (rows.labels + hash_fraction(rows.digests[:, FILE], 1)).argsort(stable=True)
    labels = rows.labels[order]
    turns = torch.arange(len(order)) - torch.searchsorted(labels, labels)
    return order[turns.argsort(stable=True)]
