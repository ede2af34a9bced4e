"""Each class's principal axes, gathered while images and models are added to its statistics."""

from collections import defaultdict

import torch
from torch import Tensor

from rp2f.maths.axes import Group, pooled
from rp2f.maths.gaussian import Moments

_MOST_NUMBERS = 2**25
_MOST_ROWS = 1024  # of one class, since the decomposition's cost grows with their cube


class GatheredAxes:
    """Unlike sums, axes cannot give an image back: one that is corrected stays in them."""

    def __init__(self, rank: int, width: int) -> None:
        self.rank, self.width = rank, width
        self.groups: dict[int, list[Group]] = defaultdict(list)
        self.waiting: list[tuple[Tensor, Tensor]] = []  # features, and their labels

    def add_classes(self, moments: Moments, axes: Tensor, labels: Tensor) -> None:
        """Add those of other statistics, whose classes get these labels."""
        if self.rank:
            groups = map(Group, moments.counts.tolist(), moments.means(), axes.double())
            for label, group in zip(labels.tolist(), groups, strict=True):
                self.groups[label] += [group] * (group.images > 0)

    def add_images(self, features: Tensor, labels: Tensor) -> None:
        """They wait for one another, as each pooling loses what lies beyond the rank."""
        if self.rank:
            self.waiting.append((features, labels))
            if sum(each.numel() for each, _ in self.waiting) > _MOST_NUMBERS:
                self._pool_waiting()

    def of_first(self, classes: int) -> Tensor:
        """Return the axes [classes, rank, width]."""
        self._pool_waiting()
        axes = torch.zeros(classes, self.rank, self.width)
        for label, groups in self.groups.items():
            if label < classes and groups:
                axes[label] = (pooled(groups, self.rank) if groups[1:] else groups[0]).axes
        return axes

    def _pool_waiting(self) -> None:
        if not self.waiting:
            return
        features, labels = map(torch.cat, zip(*self.waiting, strict=True))
        self.waiting = []
        for label in labels.unique().tolist():
            for part in features[labels == label].split(_MOST_ROWS):
                groups = [*self.groups[label], Group.of(part.double())]
                self.groups[label] = [pooled(groups, self.rank)]
