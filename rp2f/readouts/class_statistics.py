"""Each class's sums, kept equal to what a ledger says is learnt."""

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

_ODD = -0x61C8864680B583EB  # spreads a label over all the bits of a key
_ERROR_WEIGHT = 4  # what a map misses on other classes, against what it misses on its own
_OWN = ("keys", "features", "axes", "staleness")
_MOST_NUMBERS = 2**25
_MOST_ROWS = 1024  # of one class, since the decomposition's cost grows with their cube


@dataclass(frozen=True)
class ClassStatistics:
    """The sums, and the `features` of the photos that the ledger keeps, by their `keys`.

    Once they have `drifted` along with an encoder, both only estimate what it would give today.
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
        """Return statistics that know nothing beyond these sums."""
        classes, width = moments.sums.shape
        kept = torch.empty(0, dtype=torch.long), torch.empty(0, width)
        return cls(moments, *kept, torch.zeros(classes, rank, width), 0 * moments.counts)

    @classmethod
    def read(cls, tensors: Mapping[str, Tensor]) -> "ClassStatistics":
        moments = Moments(*(tensors[name] for name in ("counts", "sums", "products", "spare")))
        own = {name: tensors[name] for name in _OWN}
        return cls(moments, **own, drifted=bool(tensors["drifted"]))

    @cached_property
    def solved(self) -> Discriminant:
        return Discriminant(self.moments)

    def written(self) -> dict[str, Tensor]:
        own = {name: getattr(self, name) for name in _OWN}
        return vars(self.moments) | own | {"drifted": torch.tensor(self.drifted)}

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
        added = _ERROR_WEIGHT * self.moments.freedom * (errors := errors.cpu())
        moments = replace(self.moments, products=self.moments.products + added)
        size = (torch.cholesky_inverse(Covariance.of(moments).root) * errors).sum()
        return replace(self, moments=moments, staleness=self.staleness + size)

    def without_features(self, keys: Tensor) -> "ClassStatistics":
        others = ~torch.isin(self.keys, keys)
        return replace(self, keys=self.keys[others], features=self.features[others])

    def features_of(self, keys: Tensor) -> Tensor:
        return self.features[positions(keys, self.keys)]


@dataclass(frozen=True)
class StatisticsPart:
    """Statistics with the ledger that they follow, and each class's new label, or -1."""

    statistics: ClassStatistics
    index: ImageIndex
    labels: Tensor
    sign: int = 1


def update_statistics(
    index: ImageIndex, classes: int, parts: Sequence[StatisticsPart], lookup: FeatureLookup
) -> ClassStatistics:
    """The statistics of a ledger: the sum of the parts, corrected photo by photo.

    A class that has gone gives back the photos whose features are known, and loses its mean.
    """
    labels = torch.cat([part.labels for part in parts])
    gone = int((labels < 0).sum())
    labels[labels < 0] = classes + torch.arange(gone)
    width, drifted = parts[0].statistics.features.shape[1], parts[0].statistics.drifted
    moments, wanted = Moments.zeros(classes + gone, width), index.take(index.learnt)
    entries = [(wanted.keys, wanted.labels, 1)]
    axes, staleness = AxesAccumulator(*parts[0].statistics.axes.shape[1:]), 0 * moments.counts
    for part, own in zip(parts, labels.split([len(part.labels) for part in parts]), strict=True):
        moments = moments.plus(part.statistics.moments, own, part.sign)
        weighted = part.statistics.staleness * part.statistics.moments.counts
        staleness.index_add_(0, own, weighted, alpha=part.sign)
        if part.sign > 0:
            axes.add_classes(part.statistics.moments, part.statistics.axes, own)
        summed = part.index.take(part.index.learnt)
        entries.append((summed.keys, own[summed.labels], -part.sign))
        lookup = lookup.including(part.statistics.keys, part.statistics.features)
    keys, labels, times = _balance(entries)
    inherited = moments.counts

    kept_keys = index.keys[index.kept]
    asked = torch.cat([keys, kept_keys]).unique()
    entry_rows, kept_rows = positions(keys, asked), positions(kept_keys, asked)
    kept, lacking = torch.zeros(len(kept_keys), width), labels < classes
    # After a drift, the sums hold other features of a photo than the encoder gives now.
    rough = drifted & (times < 0) & ~torch.isin(keys, parts[0].statistics.keys)
    for rows, features in lookup(asked):
        at = torch.full_like(asked, -1).index_put((rows,), torch.arange(len(rows)))
        own = at[kept_rows] >= 0
        kept[own] = features[at[kept_rows[own]]]
        added = (at[entry_rows] >= 0) & (times > 0)
        axes.add_images(features[at[entry_rows[added]]], labels[added])
        for chosen in ((at[entry_rows] >= 0) & ~rough, (at[entry_rows] >= 0) & rough):
            if chosen.any():
                images = (features[at[entry_rows[chosen]]], labels[chosen], times[chosen])
                moved = moments.with_images(*images)
                moments = moments.with_means_of(moved) if rough[chosen].any() else moved
                lacking &= ~chosen
    if lacking.any():
        photos = counted(len(keys[lacking].unique()), "photo")
        raise InputError(f"{photos} would count twice, and only the photos could undo that.")
    if drifted and any(part.sign < 0 for part in parts):
        moments = moments.mended()
    # Fresh images make a class less stale, and those that leave make it no staler.
    staleness = (staleness / moments.counts.maximum(inherited).clamp(min=1)).relu()[:classes]
    own_axes = axes.of_first(classes)
    return ClassStatistics(moments.first(classes), kept_keys, kept, own_axes, staleness, drifted)


def _balance(entries: Sequence[tuple[Tensor, Tensor, int]]) -> tuple[Tensor, Tensor, Tensor]:
    """Each photo and class whose signs do not cancel, and their sum."""
    keys, labels = torch.cat([e[0] for e in entries]), torch.cat([e[1] for e in entries])
    signs = torch.cat([torch.full_like(keys, sign) for keys, _, sign in entries])
    first = positions(pairs := keys ^ labels * _ODD, pairs)
    times = torch.zeros_like(signs).index_add(0, first, signs)
    return keys[times != 0], labels[times != 0], times[times != 0]


class AxesAccumulator:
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
