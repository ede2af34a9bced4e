"""Scoring an image as if the model had learnt none of its series.

A series is a group of near duplicates, such as the frames of one video or photos of one display. A
model that has learnt some of them does far better on the others than it will on new images.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.index.image_index import ImageIndex, positions
from rp2f.maths.clustering import average_linkage
from rp2f.maths.gaussian import Discriminant, Moments
from rp2f.readouts.class_statistics import ClassStatistics

# Images form a series if their mean squared distance is under this share of the upper quartile in
# their class.
_RADIUS = 0.5
_MOST_NUMBERS = 2**20


class ScoredImages(NamedTuple):
    """The images that are being scored."""

    keys: Tensor
    holdout_labels: Tensor  # the label of each held-out image, and -1 for any other

    @classmethod
    def of(cls, keys: Tensor, labels: Tensor, index: ImageIndex) -> "ScoredImages":
        return cls(keys, labels.where(torch.isin(keys, index.held_out), -1))

    def take(self, chosen: Tensor) -> "ScoredImages":
        return ScoredImages(self.keys[chosen], self.holdout_labels[chosen])


class Series:
    """The series in each class's sample of kept images, and a classifier of that sample alone.

    A whole series can be left out only where every image's features are known, as in the sample.
    The sample does not depend on the order in which the images came, so no result does.
    """

    def __init__(self, statistics: ClassStatistics, index: ImageIndex) -> None:
        sample = index.sample()
        sample = sample.take(torch.isin(sample.keys, statistics.keys))  # a task may be under way
        self.keys, self.labels = sample.keys, sample.labels
        self.features = statistics.features_of(sample.keys).double()
        self.classes = len(statistics.moments.counts)
        # The table has a row for each class: its images' positions in the sample, padded with -1.
        sizes = sample.labels.bincount(minlength=self.classes)
        self.filled = torch.arange(max(1, int(sizes.max()))) < sizes[:, None]
        self.table = torch.full(self.filled.shape, -1)
        self.table[self.filled] = sample.labels.argsort(stable=True)
        self.has_every_class = bool(sizes.all())  # relabelling can take all of a class's sample
        if self.has_every_class:
            self.radii, self.series = self._cluster()

    def distances(self, features: Tensor, keys: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows that are in a series, and their distances [N, C] with it left out.

        It skips an image that has no near duplicate, or that the sample's classifier gets wrong
        even with its duplicates. The model's own answer then stands.
        """
        features, in_sample = features.double(), positions(keys, self.keys)
        members = self._members(in_sample, features, labels)
        sizes = members.sum(dim=1)
        has_series = (sizes > (in_sample >= 0)) & (sizes < self.filled[labels].sum(dim=1))
        if not len(rows := has_series.nonzero().flatten()):
            return rows, features.new_empty(0, self.classes)
        classifier, learnt_as = self._classifier, labels.where(in_sample >= 0, -1)
        answers = classifier.distances(features[rows], learnt_as[rows]).argmin(dim=1)
        rows = rows[answers == labels[rows]]
        members, sizes, labels = members[rows], sizes[rows], labels[rows]
        classmates, points = self.table[labels], classifier.whitened(features[rows])
        needed = classmates[members].unique()
        whitened = classifier.whitened(self.features[needed])
        distances = points.new_empty(len(rows), self.classes)
        for size in sizes.unique().tolist():  # series of one size are handled as a batch
            for part in self._chunks((sizes == size).nonzero().flatten(), size):
                groups = whitened[positions(classmates[part][members[part]], needed).view(-1, size)]
                distances[part] = classifier.distances_without(points[part], groups, labels[part])
        return rows, distances

    @cached_property
    def _classifier(self) -> Discriminant:
        zeros = Moments.zeros(self.classes, self.features.shape[1])
        once = torch.ones(len(self.keys))
        return Discriminant(zeros.with_images(self.features, self.labels, once))

    def _cluster(self) -> tuple[Tensor, Tensor]:
        """Return each class's radius, and the series of each image in the table."""
        chunks = (self.features[part] for part in self._chunks(self.table, self.table.shape[1]))
        distances = torch.cat([torch.cdist(chunk, chunk).square() for chunk in chunks])
        pairs = self.filled[:, :, None] & self.filled[:, None, :]
        quartiles = distances.where(pairs.triu(1), torch.nan).flatten(1).nanquantile(0.75, dim=1)
        radii = _RADIUS * quartiles.nan_to_num()
        return radii, average_linkage(distances.where(pairs, torch.inf), radii)

    def _members(self, in_sample: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """Mark the members of each image's series, in its class's row of the table.

        An image from outside the sample joins the nearest series, if that is within the radius.
        """
        if not self.has_every_class:
            return torch.zeros_like(self.filled[labels])
        series, filled = self.series[labels], self.filled[labels]
        is_itself = (self.table[labels] == in_sample[:, None]) & filled
        joins, nearest = is_itself.any(dim=1), is_itself.byte().argmax(dim=1)
        for part in self._chunks((in_sample < 0).nonzero().flatten(), self.table.shape[1]):
            classmates = self.features[self.table[labels[part]]]
            distances = torch.cdist(classmates, features[part, None]).square()
            same_series = (series[part, :, None] == series[part, None, :]).double()
            means = (same_series @ distances).flatten(1) / same_series.sum(dim=2)
            least, nearest[part] = means.where(filled[part], torch.inf).min(dim=1)
            joins[part] = least < self.radii[labels[part]]
        return (series == series.gather(1, nearest[:, None])) & joins[:, None]

    def _chunks(self, rows: Tensor, images: int) -> list[Tensor]:
        """Split rows that each need this many images' features and distances, to bound memory."""
        numbers = images * max(self.features.shape[1], self.classes)
        return [*filter(len, rows.split(max(1, _MOST_NUMBERS // numbers)))]
