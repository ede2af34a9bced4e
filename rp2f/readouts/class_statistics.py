"""Sums of each class's features, over exactly the images that the image index marks as learnt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rp2f.data.features import FeatureLookup
from rp2f.errors import InputError, counted
from rp2f.index.image_index import ImageIndex, positions
from rp2f.maths.axes import Group, pooled
from rp2f.maths.gaussian import Covariance, Discriminant, Moments

_HASH_MULTIPLIER = -0x61C8864680B583EB  # spreads a label over all the bits of a key
_ERROR_WEIGHT = 4  # a drift map's error on other classes, relative to that on its own
_TENSOR_FIELDS = ("keys", "features", "axes", "staleness")
_MOST_NUMBERS = 2**25
_MOST_ROWS = 1024  # of one class, since the decomposition's cost grows with their cube


@dataclass(frozen=True)
class ClassStatistics:
    """The sums, and the `features` of the images that the index marks as kept, with their `keys`.

    Once they have `drifted` with the encoder, both only estimate what it would give today.
    Each class also has principal `axes` [C, R, D], where R may be 0, and a `staleness` [C]: the
    squared Mahalanobis error of all the drift maps that its images have passed through.
    """

    moments: Moments
    keys: Tensor
    features: Tensor
    axes: Tensor
    staleness: Tensor
    drifted: bool = False

    @classmethod
    def empty(cls, width: int, rank: int = 0) -> "ClassStatistics":
        return cls.of(Moments.zeros(0, width), rank)

    @classmethod
    def of(cls, moments: Moments, rank: int = 0) -> "ClassStatistics":
        """Return statistics with these sums, and no kept features."""
        classes, width = moments.sums.shape
        keys, features = torch.empty(0, dtype=torch.long), torch.empty(0, width)
        return cls(moments, keys, features, torch.zeros(classes, rank, width), 0 * moments.counts)

    @classmethod
    def read(cls, tensors: Mapping[str, Tensor]) -> "ClassStatistics":
        moments = Moments(*(tensors[name] for name in ("counts", "sums", "products", "spare")))
        fields = {name: tensors[name] for name in _TENSOR_FIELDS}
        return cls(moments, **fields, drifted=bool(tensors["drifted"]))

    @cached_property
    def solved(self) -> Discriminant:
        return Discriminant(self.moments)

    def written(self) -> dict[str, Tensor]:
        fields = {name: getattr(self, name) for name in _TENSOR_FIELDS}
        return vars(self.moments) | fields | {"drifted": torch.tensor(self.drifted)}

    def require_shape(self, classes: int, width: int, rank: int) -> None:
        rows, double = len(self.keys), [*vars(self.moments).values(), self.staleness]
        shapes = [(classes,), (classes, width), (width, width), (), (classes,)]
        shapes += [(rows,), (rows, width), (classes, rank, width)]
        found = [tensor.shape for tensor in (*double, self.keys, self.features, self.axes)]
        if found != shapes or any(tensor.dtype != torch.float64 for tensor in double):
            raise ValueError("its statistics are not those of its classes.")

    def mapped(self, new_from_old: Tensor) -> "ClassStatistics":
        features, axes = (
            (rows.to(new_from_old) @ new_from_old.T).float().cpu()
            for rows in (self.features, self.axes)
        )
        moments = self.moments.mapped(new_from_old)
        return replace(self, moments=moments, features=features, axes=axes, drifted=True)

    def with_errors(self, errors: Tensor) -> "ClassStatistics":
        """Allow for a drift map whose `errors` on new images have this covariance [D, D].

        Every image so far scatters that much more, so directions that drift unpredictably count
        for less. Each class also becomes staler by the errors' size.
        """
        added = _ERROR_WEIGHT * self.moments.freedom * errors.cpu()
        moments = replace(self.moments, products=self.moments.products + added)
        size = (torch.cholesky_inverse(Covariance.of(moments).root) * errors.cpu()).sum()
        return replace(self, moments=moments, staleness=self.staleness + size)

    def without_images(
        self, images: ImageIndex, lookup: FeatureLookup, just_added: Tensor
    ) -> "ClassStatistics":
        """Subtract images, so that their features under a new encoder can take their place.

        After a drift, the sums hold exactly the features of only the kept images and of those
        `just_added`. Subtracting any other moves its class's mean, and leaves the scatter alone.
        """
        moments, classes = self.moments, len(self.staleness)
        if len(images) >= moments.counts.sum():
            _, rank, width = self.axes.shape
            return ClassStatistics.of(Moments.zeros(classes, width), rank)
        exact = torch.isin(images.keys, torch.cat([self.keys, just_added])) | (not self.drifted)
        lookup = lookup.including(self.keys, self.features)
        for part, means_only in ((images.take(exact), False), (images.take(~exact), True)):
            changed = moments
            for found, features in lookup(part.keys):
                changed = changed.with_images(features, part.labels[found], -torch.ones_like(found))
            # An emptied class keeps nothing of the drift maps' errors.
            changed = replace(changed, sums=changed.sums * changed.counts.sign()[:, None])
            moments = moments.with_means_of(changed) if means_only else changed
        if self.drifted:
            moments = moments.without_negative_variances()
        return replace(self.without_features(images.keys), moments=moments)

    def without_features(self, keys: Tensor) -> "ClassStatistics":
        others = ~torch.isin(self.keys, keys)
        return replace(self, keys=self.keys[others], features=self.features[others])

    def features_of(self, keys: Tensor) -> Tensor:
        return self.features[positions(keys, self.keys)]


@dataclass(frozen=True)
class StatisticsPart:
    """One term of the sum that `update_statistics` forms."""

    statistics: ClassStatistics
    index: ImageIndex  # says which images are in the statistics
    labels: Tensor  # each class's new label, or -1 if it is removed
    sign: int = 1  # how often the part counts: negative for the base of a merge


def update_statistics(
    index: ImageIndex, classes: int, parts: Sequence[StatisticsPart], lookup: FeatureLookup
) -> ClassStatistics:
    """Return the statistics of `index`: the sum of the parts, corrected image by image.

    A removed class loses its mean, and those of its images whose features are known are subtracted.
    """
    first = parts[0].statistics
    _, rank, width = first.axes.shape

    # 1. Give the removed classes temporary labels, after those of the others.
    labels = torch.cat([part.labels for part in parts])
    removed = int((labels < 0).sum())
    labels[labels < 0] = classes + torch.arange(removed)
    by_part = labels.split([len(part.labels) for part in parts])
    parts = [replace(part, labels=new) for part, new in zip(parts, by_part, strict=True)]

    # 2. Add up the parts.
    moments, axes = Moments.zeros(classes + removed, width), AxesAccumulator(rank, width)
    staleness = torch.zeros_like(moments.counts)  # summed over each class's images
    for part in parts:
        term = part.statistics
        moments = moments.plus(term.moments, part.labels, part.sign)
        staleness.index_add_(0, part.labels, term.staleness * term.moments.counts, alpha=part.sign)
        if part.sign > 0:
            axes.add_classes(term.moments, term.axes, part.labels)
        lookup = lookup.including(term.keys, term.features)
    inherited_counts = moments.counts

    # 3. Add or subtract the images that the sum miscounts, and collect the features to keep.
    keys, labels, times = _corrections(index, parts)
    pending = labels < classes  # the images of a removed class may stay unknown
    # After a drift, the sums hold other features of an image than the encoder gives now.
    # Subtracting such an image moves the means, and must leave the scatter alone.
    inexact = first.drifted & (times < 0) & ~torch.isin(keys, first.keys)
    kept_keys = index.keys[index.kept]
    kept_features = torch.zeros(len(kept_keys), width)
    needed = torch.cat([keys, kept_keys]).unique()
    for found, features in lookup(needed):
        rows = positions(kept_keys, needed[found])
        kept_features[rows >= 0] = features[rows[rows >= 0]]
        rows = positions(keys, needed[found])
        added = (rows >= 0) & (times > 0)
        axes.add_images(features[rows[added]], labels[added])
        for means_only in (False, True):
            if (chosen := (rows >= 0) & (inexact == means_only)).any():
                changed = moments.with_images(features[rows[chosen]], labels[chosen], times[chosen])
                moments = moments.with_means_of(changed) if means_only else changed
        pending &= rows < 0
    if pending.any():
        photos = counted(len(keys[pending].unique()), "photo")
        raise InputError(f"{photos} would count twice, and no features are kept to subtract.")
    if first.drifted and any(part.sign < 0 for part in parts):
        moments = moments.without_negative_variances()

    # 4. Drop the removed classes. New images lower a class's staleness, and none raises it.
    staleness = (staleness / moments.counts.maximum(inherited_counts).clamp(min=1)).relu()[:classes]
    moments, class_axes = moments.first(classes), axes.result(classes)
    return ClassStatistics(moments, kept_keys, kept_features, class_axes, staleness, first.drifted)


def _corrections(index: ImageIndex, parts: Sequence[StatisticsPart]) -> tuple[Tensor, ...]:
    """Return each key and label that the parts miscount, and how many times to add that image."""
    keys, labels = index.keys[index.learnt], index.labels[index.learnt]
    signs = torch.ones_like(keys)
    for part in parts:
        summed = part.index.take(part.index.learnt)
        keys = torch.cat([keys, summed.keys])
        labels = torch.cat([labels, part.labels[summed.labels]])
        signs = torch.cat([signs, torch.full_like(summed.keys, -part.sign)])
    pairs = keys ^ labels * _HASH_MULTIPLIER
    times = torch.zeros_like(signs).index_add(0, positions(pairs, pairs), signs)
    return keys[times != 0], labels[times != 0], times[times != 0]


class AxesAccumulator:
    """Pools each class's principal axes. It cannot subtract, so a relabelled image stays in."""

    def __init__(self, rank: int, width: int) -> None:
        self.rank, self.width = rank, width
        self.groups: dict[int, list[Group]] = defaultdict(list)
        self.waiting: list[tuple[Tensor, Tensor]] = []  # features, and their labels

    def add_classes(self, moments: Moments, axes: Tensor, labels: Tensor) -> None:
        """Add the axes of other statistics, whose classes get these labels."""
        if self.rank:
            groups = map(Group, moments.counts.tolist(), moments.means(), axes.double())
            for label, group in zip(labels.tolist(), groups, strict=True):
                self.groups[label] += [group] * (group.images > 0)

    def add_images(self, features: Tensor, labels: Tensor) -> None:
        """Collect images to pool them together, as each pooling loses what lies beyond the rank."""
        if self.rank:
            self.waiting.append((features, labels))
            if sum(each.numel() for each, _ in self.waiting) > _MOST_NUMBERS:
                self._pool_waiting()

    def result(self, classes: int) -> Tensor:
        """Return the axes [classes, rank, width] of the first classes."""
        self._pool_waiting()
        axes = torch.zeros(classes, self.rank, self.width)
        for label, groups in self.groups.items():
            if label < classes and groups:
                axes[label] = (pooled(groups, self.rank) if len(groups) > 1 else groups[0]).axes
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
