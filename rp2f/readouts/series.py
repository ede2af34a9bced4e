"""Judging a training photo as if the model had learnt nothing of its series.

Frames of one video, or photos of one display, are near twins. A model that has learnt some of them
knows the others far better than it will know next week's photos.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.index.image_index import ImageIndex, Use, positions
from rp2f.maths.clustering import average_linkage
from rp2f.maths.gaussian import Discriminant, Moments
from rp2f.readouts.class_statistics import ClassStatistics

# Photos are of one series if their mean squared distance is under this share of the upper quartile
# in their class. An encoder that has trained on a series keeps it apart less, and remembers it.
_REACH, _REACH_AFTER_TRAINING = 0.5, 0.7
_MOST_NUMBERS = 2**20


class ScoredImages(NamedTuple):
    """Photos that a score counts."""

    keys: Tensor
    held_as: Tensor  # the label of each that is held out of the training photos, or else -1

    @classmethod
    def of(cls, keys: Tensor, labels: Tensor, index: ImageIndex) -> "ScoredImages":
        return cls(keys, labels.where(torch.isin(keys, index.held_out), -1))

    def take(self, chosen: Tensor) -> "ScoredImages":
        return ScoredImages(self.keys[chosen], self.held_as[chosen])


class Series:
    """The series among the kept sample of each class, and a classifier of that sample alone.

    Only there is every photo's feature known, so that a series can be left out whole. The sample
    does not depend on the order in which photos came, and so neither does any result.
    """

    def __init__(self, statistics: ClassStatistics, index: ImageIndex) -> None:
        sample = index.sample()
        sample = sample.take(torch.isin(sample.keys, statistics.keys))  # a task may be under way
        self.classes, self.keys, self.labels = (
            len(statistics.moments.counts),
            sample.keys,
            sample.labels,
        )
        self.features = statistics.features_of(sample.keys).double()
        # A table with a row for each class, which holds its photos' positions and then -1.
        sizes = sample.labels.bincount(minlength=self.classes)
        self.filled = torch.arange(max(1, int(sizes.max()))) < sizes[:, None]
        self.rows = torch.full(self.filled.shape, -1)
        self.rows[self.filled] = sample.labels.argsort(stable=True)
        self.is_whole = bool(sizes.all())  # corrections can take all of a class's sample
        if self.is_whole:
            self.reaches, self.series = self._clustered(index)

    def distances(self, keys: Tensor, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows that have a series, and their distances [N, C] with that left out.

        A photo is not among them if it has no twin, or if the sample is too small to get it right
        even with its twins. The model's own answer then stands.
        """
        features, own_rows = features.double(), positions(keys, self.keys)
        members = self._members(own_rows, features, labels)
        sizes = members.sum(dim=1)
        has_twins = (sizes > (own_rows >= 0)) & (sizes < self.filled[labels].sum(dim=1))
        if not len(rows := has_twins.nonzero().flatten()):
            return rows, features.new_empty(0, self.classes)
        solved, learnt_as = self._solved, labels.where(own_rows >= 0, -1)
        with_twins = solved.distances(features[rows], learnt_as[rows]).argmin(dim=1)
        rows = rows[with_twins == labels[rows]]
        members, sizes, labels = members[rows], sizes[rows], labels[rows]
        needed, twins = self.rows[labels][members].unique(), self.rows[labels]
        whitened, points = solved.whitened(self.features[needed]), solved.whitened(features[rows])
        found = points.new_empty(len(rows), self.classes)
        for size in sizes.unique().tolist():
            for part in self._in_parts((sizes == size).nonzero().flatten(), size):
                groups = whitened[positions(twins[part][members[part]], needed).view(-1, size)]
                found[part] = solved.distances_without(points[part], groups, labels[part])
        return rows, found

    @cached_property
    def _solved(self) -> Discriminant:
        empty, once = (
            Moments.zeros(self.classes, self.features.shape[1]),
            torch.ones(len(self.keys)),
        )
        return Discriminant(empty.with_images(self.features, self.labels, once))

    def _clustered(self, index: ImageIndex) -> tuple[Tensor, Tensor]:
        """Return each class's reach, and the series of each photo in the table of `rows`."""
        each = (self.features[part] for part in self._in_parts(self.rows, self.rows.shape[1]))
        distances = torch.cat([torch.cdist(own, own).square() for own in each])
        pairs = self.filled[:, :, None] & self.filled[:, None, :]
        quartiles = distances.where(pairs.triu(1), torch.nan).flatten(1).nanquantile(0.75, dim=1)
        trained = torch.isin(torch.arange(self.classes), index.labels[index.uses == Use.IN_WEIGHTS])
        reaches = quartiles.nan_to_num() * torch.where(trained, _REACH_AFTER_TRAINING, _REACH)
        return reaches, average_linkage(distances.where(pairs, torch.inf), reaches)

    def _members(self, own_rows: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """Mark each photo's series in its class's row of the table.

        A photo from outside the sample joins the nearest series, if that is within reach.
        """
        if not self.is_whole:
            return torch.zeros_like(self.filled[labels])
        series, filled = self.series[labels], self.filled[labels]
        places = (self.rows[labels] == own_rows[:, None]) & filled
        found = places.any(dim=1)
        nearest = places.byte().argmax(dim=1)
        for part in self._in_parts((own_rows < 0).nonzero().flatten(), self.rows.shape[1]):
            others = self.features[self.rows[labels[part]]]
            distances = torch.cdist(others, features[part, None]).square()
            together = (series[part, :, None] == series[part, None, :]).double()
            means = (together @ distances).flatten(1) / together.sum(dim=2)
            least, nearest[part] = means.where(filled[part], torch.inf).min(dim=1)
            found[part] = least < self.reaches[labels[part]]
        return (series == series.gather(1, nearest[:, None])) & found[:, None]

    def _in_parts(self, rows: Tensor, photos: int) -> list[Tensor]:
        """Split rows that each need this many photos' features and distances, to bound memory."""
        numbers = photos * max(self.features.shape[1], self.classes)
        return [*filter(len, rows.split(max(1, _MOST_NUMBERS // numbers)))]
