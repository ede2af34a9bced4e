"""A head that chooses among all classes, and knows how familiar an image is."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.index.image_index import SAMPLE_SIZE, ImageIndex, Use
from rp2f.maths.axes import widened
from rp2f.maths.calibration import temperature
from rp2f.maths.gaussian import familiarity, squared_distances
from rp2f.networks.store import TensorStore
from rp2f.readouts.class_statistics import ClassStatistics
from rp2f.readouts.series import ScoredImages, Series

_MOST_PHOTOS = 2000
_MOST_DISTANCES = 2**23
_MOST_RIVALS = 128
# Both were chosen on CIFAR-100's validation images.
_AXES_WEIGHT = 0.25  # the share of a class's own axes that is added to the shared covariance
_ALLOWANCE = 0.0075  # the log-odds that a class gains for each unit of its staleness


class GaussianHead(TensorStore):
    """Linear discriminant analysis, which is quadratic along any axes that the classes have.

    Its `statistics` stay on the CPU, in float64.
    """

    statistics: ClassStatistics | None = None
    _series: tuple[ClassStatistics, Series] | None = None

    def forward(self, features: Tensor) -> Tensor:
        tensors = self.read()
        logits = F.linear(features, tensors["weight"], tensors["bias"])
        if "axes_weight" not in tensors:
            return logits
        along = F.linear(features, tensors["axes_weight"], tensors["axes_bias"])
        classes = len(tensors["bias"])
        squares = (along * along).view(-1, classes, len(tensors["axes_bias"]) // classes)
        return logits + squares.sum(dim=2)

    def restore(self, statistics: ClassStatistics, rank: int) -> None:
        """Take the statistics that the loaded tensors were solved from."""
        classes, width = self.get_buffer("weight").shape
        statistics.require_shape(classes, width, rank)
        self.statistics = statistics
        if rank:
            self._add_axes(statistics, _whitened_axes(statistics)[0])

    def series(self, index: ImageIndex) -> Series:
        """Find the series once for each state of the statistics, whose `index` this is."""
        assert self.statistics
        if self._series is None or self._series[0] is not self.statistics:
            self._series = self.statistics, Series(self.statistics, index)
        return self._series[1]

    def without_series(self, index: ImageIndex, features: Tensor, photos: ScoredImages) -> Tensor:
        """Return the logits, with each held-out photo's series left out of the statistics."""
        logits = self(features)
        if len(held := (photos.held_as >= 0).nonzero().flatten()):
            asked = photos.keys[held], features.cpu()[held], photos.held_as[held]
            rows, distances = self.series(index).distances(*asked)
            scale = 2 * self.get_buffer("log_temperature").exp()
            logits[held[rows]] = -distances.to(logits) / scale
        return logits

    def fit(
        self, statistics: ClassStatistics, index: ImageIndex, device: torch.device, in_series: bool
    ) -> None:
        """Solve the head, and calibrate it on the ledger's sample as if none of that was learnt.

        If photos may come `in_series`, familiarity is measured with those left out whole.
        """
        self.statistics, solved = statistics, statistics.solved
        scale, familiar = self._calibrated(statistics, index, in_series)
        (weight, bias), (directions, log_volumes) = solved.linear(), _whitened_axes(statistics)
        bias = bias + _ALLOWANCE * statistics.staleness - log_volumes / 2
        weight, bias = (part / scale.exp().item() for part in (weight, bias))
        tensors = {"weight": weight, "bias": bias, "log_temperature": scale}
        tensors["familiarities"] = familiar.sort().values
        self.write({name: tensor.float().to(device) for name, tensor in tensors.items()})
        if directions.numel():
            self._add_axes(statistics, directions)

    def _calibrated(
        self, statistics: ClassStatistics, index: ImageIndex, in_series: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the log of the temperature, and the familiarities of known classes' photos."""
        scale, familiar = self.read().get("log_temperature", torch.zeros(())), torch.empty(0)
        earlier, kept = self.read().get("familiarities", familiar), index.labels[index.kept]
        # A public data set's classes keep no features, and a few photos cannot speak for them.
        are_few = len(kept) < min(2 * SAMPLE_SIZE, len(earlier))
        if are_few and 2 * len(kept.unique()) < len(statistics.moments.counts):
            return scale, earlier
        if measured := _distances(statistics, index.calibrating()):
            scale = _log_temperature(measured[0], measured[1].labels)
        if (index.uses == Use.TEST).any():
            measured = _distances(statistics, index.familiar())
        if measured:
            distances, sample = measured
            if in_series and len(own := (sample.uses > Use.TEST).nonzero().flatten()):
                keys, labels = sample.keys[own], sample.labels[own]
                rows, apart = self.series(index).distances(
                    keys, statistics.features_of(keys), labels
                )
                distances[own[rows]] = apart
            familiar = familiarity(distances)
        return scale, familiar

    def _add_axes(self, statistics: ClassStatistics, directions: Tensor) -> None:
        """These buffers are as large as the axes, so no checkpoint holds them."""
        solved, scale = statistics.solved, self.get_buffer("log_temperature")
        directions = directions / math.sqrt(2 * math.exp(scale.item()))
        weight = directions.flatten(0, 1) @ solved.whitening
        bias = -weight @ solved.centre - (directions @ solved.means[:, :, None]).flatten()
        self.register_buffer("axes_weight", weight.to(scale), persistent=False)
        self.register_buffer("axes_bias", bias.to(scale), persistent=False)


class Familiarity(nn.Module):
    """Of features. About a `share` of new images of the known classes lie below `threshold`."""

    whitening: Tensor
    centre: Tensor
    means: Tensor
    squared_lengths: Tensor

    def __init__(self, head: GaussianHead, share: float) -> None:
        super().__init__()
        assert head.statistics
        solved, measured = head.statistics.solved, head.get_buffer("familiarities")
        for name in ("whitening", "centre", "means", "squared_lengths"):
            self.register_buffer(name, getattr(solved, name).to(measured))
        # Of n values, a new one falls below the k-th with a chance of k / (n + 1).
        self.threshold = (
            float(np.quantile(measured.cpu(), share, method="weibull")) if share else 0.0
        )

    def forward(self, features: Tensor) -> Tensor:
        points = F.linear(features - self.centre, self.whitening)
        return familiarity(squared_distances(points, self.means, self.squared_lengths))


def _whitened_axes(statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
    """Return `widened` for the classes' axes, where the shared covariance is the identity."""
    return widened(_AXES_WEIGHT**0.5 * statistics.axes.double() @ statistics.solved.whitening.T)


def _distances(statistics: ClassStatistics, sample: ImageIndex) -> tuple[Tensor, ImageIndex] | None:
    """With the photos that they are of. A class's only photo cannot be left out of it."""
    solved, classes = statistics.solved, len(statistics.moments.counts)
    usable = (~sample.learnt | (solved.counts[sample.labels] > 1)) & (classes > 1)
    most = min(_MOST_PHOTOS, max(100, _MOST_DISTANCES // max(classes, 1)))
    if not len(sample := sample.take(usable.nonzero().flatten()[:most])):
        return None
    features = statistics.features_of(sample.keys).double()
    return solved.distances(features, sample.labels.where(sample.learnt, -1)), sample


def _log_temperature(distances: Tensor, labels: Tensor) -> Tensor:
    """Far classes have no say in it, so each row keeps its own class and the nearest others."""
    others = distances.scatter(1, labels[:, None], torch.inf)
    rivals = others.topk(min(_MOST_RIVALS, others.shape[1] - 1), largest=False).values
    logits = -torch.cat([distances.gather(1, labels[:, None]), rivals], dim=1) / 2
    return torch.tensor(math.log(temperature(logits, torch.zeros_like(labels))))
