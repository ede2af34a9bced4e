"""Labelled images in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ImageSet:
    """`images` is uint8 [N, H, W, 3]; each of `labels` is a position in `classes`."""

    images: Tensor
    labels: Tensor
    classes: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def counts(self) -> dict[str, int]:
        """The number of images of each class."""
        counts = torch.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def select(self, classes: Sequence[str]) -> "ImageSet":
        """The images of the named classes, relabelled in that order."""
        position = {name: label for label, name in enumerate(classes)}
        labels = torch.tensor([position.get(name, -1) for name in self.classes])[self.labels]
        return ImageSet(self.images[labels >= 0], labels[labels >= 0], list(classes))

    def split(self, share: float) -> tuple["ImageSet", "ImageSet"]:
        """What remains after holding out a share of every class, and that share.

        The choice is the same in every run. Each part gets at least one image of a class of two.
        """
        generator = torch.Generator().manual_seed(0)
        held = torch.zeros(len(self), dtype=torch.bool)
        for label in range(len(self.classes)):
            members = (self.labels == label).nonzero().flatten()
            count = min(max(1, round(share * len(members))), len(members) - 1)
            held[members[torch.randperm(len(members), generator=generator)[:count]]] = True
        return self._where(~held), self._where(held)

    def _where(self, mask: Tensor) -> "ImageSet":
        return ImageSet(self.images[mask], self.labels[mask], self.classes)
