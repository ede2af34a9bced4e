"""Judging a training photo as if the model had learnt nothing of its series.

Frames of one video, or photos of one display, are near twins. A model that has learnt some of them
knows the others far better than it will know next week's photos.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.data.ledger import Ledger, Use, positions
from rp2f.maths.gaussian import Discriminant, Moments
from rp2f.readouts.class_statistics import ClassStatistics

# Photos are of one series if their mean squared distance is under this share of the upper quartile
# in their class. An encoder that has trained on a series keeps it apart less, and remembers it.
_REACH, _REACH_AFTER_TRAINING = 0.5, 0.7


class Asked(NamedTuple):
    """Photos that a score counts."""

    keys: Tensor
    held_as: Tensor  # the label of each that is held out of the training photos, or else -1

    @classmethod
    def of(cls, keys: Tensor, labels: Tensor, ledger: Ledger) -> "Asked":
        return cls(keys, labels.where(torch.isin(keys, ledger.held_out), -1))

    def take(self, chosen: Tensor) -> "Asked":
        return Asked(self.keys[chosen], self.held_as[chosen])


class Series:
    """The series among the kept sample of each class, and a classifier of that sample alone.

    Only there is every photo's feature known, so that a series can be left out whole. The sample
    does not depend on the order in which photos came, and so neither does any result.
    """

    def __init__(self, statistics: ClassStatistics, ledger: Ledger) -> None:
        sample = ledger.sample()
        sample = sample.take(torch.isin(sample.keys, statistics.keys))  # a task may be under way
        self.classes, self.keys, self.labels = (
            len(statistics.moments.counts),
            sample.keys,
            sample.labels,
        )
        self.features = statistics.features_of(sample.keys).double()
        trained = {*ledger.labels[ledger.uses == Use.TRAINED].unique().tolist()}
        self.series, self.reaches = torch.empty_like(sample.labels), dict[int, float]()
        for label in sample.labels.unique().tolist():
            rows = (sample.labels == label).nonzero().flatten()
            distances = torch.cdist(self.features[rows], self.features[rows]).square()
            share = _REACH_AFTER_TRAINING if label in trained else _REACH
            self.reaches[label] = share * _upper_quartile(distances)
            self.series[rows] = rows[grouped(distances, self.reaches[label])]

    def distances(self, keys: Tensor, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows that have a series, and their distances [N, C] with that left out.

        A photo is not among them if it has no twin, or if the sample is too small to get it right
        even with its twins. The model's own answer then stands.
        """
        features, own_rows = features.double(), positions(keys, self.keys)
        series = self._series_of(own_rows, features, labels)
        if not len(rows := (series >= 0).nonzero().flatten()):
            return rows, features.new_empty(0, self.classes)
        solved, learnt_as = self._solved, labels.where(own_rows >= 0, -1)
        with_twins = solved.distances(features[rows], learnt_as[rows]).argmin(dim=1)
        rows = rows[with_twins == labels[rows]]
        members = torch.isin(self.series, series[rows])
        points, twins = solved.whitened(features[rows]), solved.whitened(self.features[members])
        found = points.new_empty(len(rows), self.classes)
        for each in series[rows].unique().tolist():
            asked, group = series[rows] == each, twins[self.series[members] == each]
            found[asked] = solved.distances_without(points[asked], group, int(self.labels[each]))
        return rows, found

    @cached_property
    def _solved(self) -> Discriminant:
        empty = Moments.zeros(self.classes, self.features.shape[1])
        return Discriminant(
            empty.with_images(self.features, self.labels, torch.ones(len(self.keys)))
        )

    def _series_of(self, own_rows: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """Return each photo's series, or -1 if it has no twin or its class has nothing else."""
        found = torch.full_like(labels, -1)
        if len(self.reaches) < self.classes:  # corrections have taken a class's whole sample
            return found
        for label in labels.unique().tolist():
            asked, own = labels == label, self.labels == label
            names, sizes = self.series[own].unique(return_counts=True)
            if len(names) == 1:
                continue
            distances = torch.cdist(features[asked], self.features[own]).square()
            means = distances @ (self.series[own, None] == names).double() / sizes
            nearest = names[means.argmin(dim=1)].where(means.amin(dim=1) < self.reaches[label], -1)
            known = self.series[own_rows[asked]]
            known = known.where(torch.isin(known, names[sizes > 1]), -1)
            found[asked] = known.where(own_rows[asked] >= 0, nearest)
        return found


def grouped(distances: Tensor, reach: float) -> Tensor:
    """Cluster by average linkage, and name each cluster by its first row.

    It merges the two nearest clusters while their mean distance is under `reach`.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # which `predict` need not import

    if len(distances) < 2 or reach <= 0:
        return torch.arange(len(distances))
    clusters = fcluster(linkage(_pairs(distances).numpy(), "average"), reach, "distance")
    return positions(found := torch.from_numpy(clusters).long(), found)


def _upper_quartile(distances: Tensor) -> float:
    return _pairs(distances).quantile(0.75).item() if len(distances) > 1 else 0.0


def _pairs(distances: Tensor) -> Tensor:
    """Return the distance of each pair once."""
    return distances[torch.ones_like(distances, dtype=torch.bool).triu(1)]
