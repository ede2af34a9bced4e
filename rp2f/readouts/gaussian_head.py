"""A head that chooses among all classes, and measures how familiar an image is."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.index.image_index import SAMPLE_SIZE, ImageIndex, Use, positions
from rp2f.maths.axes import widened
from rp2f.maths.calibration import temperature
from rp2f.maths.gaussian import Covariance, familiarity, squared_distances
from rp2f.networks.store import TensorStore
from rp2f.readouts.class_statistics import ClassStatistics
from rp2f.readouts.series import ScoredImages, Series

_MOST_IMAGES = 2000
_MOST_DISTANCES = 2**23
_MOST_RIVALS = 128
# Both were chosen on CIFAR-100's validation images.
_AXES_WEIGHT = 0.25  # the share of a class's own axes that is added to the shared covariance
_ALLOWANCE = 0.0075  # the log-odds that a class gains for each unit of its staleness


class GaussianHead(TensorStore):
    """Linear discriminant analysis, with a quadratic term along each class's own axes, if any.

    Its `statistics` stay on the CPU, in float64.
    """

    statistics: ClassStatistics | None = None
    _series: tuple[ClassStatistics, Series] | None = None  # a cache, and the statistics it is for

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
        """Set the statistics that the loaded tensors were solved from."""
        classes, width = self.get_buffer("weight").shape
        statistics.require_shape(classes, width, rank)
        self.statistics = statistics
        if rank:
            self._add_axes(statistics, _whitened_axes(statistics)[0])

    def leaving_out(
        self, index: ImageIndex, features: Tensor, images: ScoredImages, with_series: bool
    ) -> Tensor:
        """Return the logits, with each held-out image and perhaps its series left out."""
        assert self.statistics
        logits, divisor = self(features), self.get_buffer("log_temperature").exp()
        found = [_without_themselves(self.statistics, index, features.cpu(), images.keys)]
        if with_series:
            found.append(self._series_distances(index, features.cpu(), images))
        for rows, distances in found:
            logits[rows] = -distances.to(logits) / (2 * divisor)
        return logits

    def fit(
        self, statistics: ClassStatistics, index: ImageIndex, device: torch.device, in_series: bool
    ) -> None:
        """Solve the head, and calibrate it on the kept images, each as if it had not been learnt.

        If images may come `in_series`, familiarity is measured with each one's series left out.
        """
        self.statistics = statistics
        log_temperature, familiarities = self._calibrate(statistics, index, in_series)
        weight, bias = statistics.solved.linear()
        directions, log_volumes = _whitened_axes(statistics)
        bias = bias + _ALLOWANCE * statistics.staleness - log_volumes / 2
        divisor = log_temperature.exp().item()
        tensors = {"weight": weight / divisor, "bias": bias / divisor}
        tensors |= {"log_temperature": log_temperature, "familiarities": familiarities.sort()[0]}
        self.write({name: tensor.float().to(device) for name, tensor in tensors.items()})
        if directions.numel():
            self._add_axes(statistics, directions)

    def _calibrate(
        self, statistics: ClassStatistics, index: ImageIndex, in_series: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the log of the temperature, and the familiarities of known classes' images."""
        log_temperature = self.read().get("log_temperature", torch.zeros(()))
        earlier = self.read().get("familiarities", torch.empty(0))
        # A public data set's classes keep no features, and a few images cannot speak for them.
        kept_labels = index.labels[index.kept]
        are_few = len(kept_labels) < min(2 * SAMPLE_SIZE, len(earlier))
        if are_few and 2 * len(kept_labels.unique()) < len(statistics.moments.counts):
            return log_temperature, earlier
        if measured := _distances(statistics, index.calibration_rows()):
            log_temperature = _log_temperature(measured[0], measured[1].labels)
        if (index.uses == Use.TEST).any():
            measured = _distances(statistics, index.familiarity_rows())
        if not measured:
            return log_temperature, torch.empty(0)
        distances, sample = measured
        if in_series:
            images = ScoredImages(sample.keys, sample.labels.where(sample.uses > Use.TEST, -1))
            rows, apart = self._series_distances(index, statistics.features_of(sample.keys), images)
            distances[rows] = apart
        return log_temperature, familiarity(distances)

    def _series_distances(
        self, index: ImageIndex, features: Tensor, images: ScoredImages
    ) -> tuple[Tensor, Tensor]:
        """Call `Series.distances` for the images that have a label in `holdout_labels`."""
        assert self.statistics
        if not len(held := (images.holdout_labels >= 0).nonzero().flatten()):
            return held, torch.empty(0, len(self.statistics.staleness), dtype=torch.float64)
        if self._series is None or self._series[0] is not self.statistics:
            self._series = self.statistics, Series(self.statistics, index)
        rows, distances = self._series[1].distances(features[held], *images.take(held))
        return held[rows], distances

    def _add_axes(self, statistics: ClassStatistics, directions: Tensor) -> None:
        """Add the quadratic term's buffers. They are as large as the axes, so none is saved."""
        solved, scale = statistics.solved, self.get_buffer("log_temperature")
        directions = directions / math.sqrt(2 * math.exp(scale.item()))
        weight = directions.flatten(0, 1) @ solved.whitening
        bias = -weight @ solved.centre - (directions @ solved.means[:, :, None]).flatten()
        self.register_buffer("axes_weight", weight.to(scale), persistent=False)
        self.register_buffer("axes_bias", bias.to(scale), persistent=False)


class Familiarity(nn.Module):
    """Scores features. About a `share` of known classes' new images lie below `threshold`."""

    whitening: Tensor
    centre: Tensor
    means: Tensor
    squared_lengths: Tensor

    def __init__(self, head: GaussianHead, share: float) -> None:
        super().__init__()
        assert head.statistics
        # The classes' positions come from the stored head, on which the threshold was measured.
        statistics, measured = head.statistics, head.get_buffer("familiarities")
        divisor = head.get_buffer("log_temperature").exp().item()
        weight, bias = (divisor * head.get_buffer(n).cpu().double() for n in ("weight", "bias"))
        covariance, centre = Covariance.of(statistics.moments), statistics.moments.means().mean(0)
        log_volumes = _whitened_axes(statistics)[1] if statistics.axes.numel() else 0
        bias = bias - _ALLOWANCE * statistics.staleness + log_volumes / 2
        lengths = -2 * (bias + weight @ centre)
        tensors = {"whitening": covariance.whitening(), "centre": centre}
        tensors |= {"means": weight @ covariance.root, "squared_lengths": lengths}
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(measured))
        # Of n values, a new one falls below the k-th with a chance of k / (n + 1).
        quantile = float(np.quantile(measured.cpu(), share, method="weibull"))
        self.threshold = quantile if share else 0.0

    def forward(self, features: Tensor) -> Tensor:
        points = F.linear(features - self.centre, self.whitening)
        return familiarity(squared_distances(points, self.means, self.squared_lengths))


def _whitened_axes(statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
    """Return `widened` for the classes' axes, where the shared covariance is the identity."""
    return widened(_AXES_WEIGHT**0.5 * statistics.axes.double() @ statistics.solved.whitening.T)


def _distances(statistics: ClassStatistics, sample: ImageIndex) -> tuple[Tensor, ImageIndex] | None:
    """Return leave-one-out distances, and their images. A class's only image has none."""
    solved, classes = statistics.solved, len(statistics.moments.counts)
    usable = (~sample.learnt | (solved.counts[sample.labels] > 1)) & (classes > 1)
    most = min(_MOST_IMAGES, max(100, _MOST_DISTANCES // max(classes, 1)))
    if not len(sample := sample.take(usable.nonzero().flatten()[:most])):
        return None
    features = statistics.features_of(sample.keys).double()
    return solved.distances(features, sample.labels.where(sample.learnt, -1)), sample


def _without_themselves(
    statistics: ClassStatistics, index: ImageIndex, features: Tensor, keys: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the rows whose images are in the statistics, and their leave-one-out distances."""
    solved, labels = statistics.solved, index.take(index.learnt).labels_of(keys)
    rows = torch.isin(labels, (solved.counts > 1).nonzero()).nonzero().flatten()
    features, kept = features[rows].double(), positions(keys[rows], statistics.keys)
    summed = features.clone()  # after a drift, only a kept feature is exactly what the sums hold
    summed[kept >= 0] = statistics.features[kept[kept >= 0]].double()
    points, groups = solved.whitened(features), solved.whitened(summed)[:, None]
    distances = solved.distances_without(
        points, groups, labels[rows], estimated=(kept < 0) & statistics.drifted
    )
    return rows, distances - 2 * _ALLOWANCE * statistics.staleness


def _log_temperature(distances: Tensor, labels: Tensor) -> Tensor:
    """Fit the temperature on each row's own class and nearest rivals. Far ones do not matter."""
    others = distances.scatter(1, labels[:, None], torch.inf)
    rivals = others.topk(min(_MOST_RIVALS, others.shape[1] - 1), largest=False).values
    logits = -torch.cat([distances.gather(1, labels[:, None]), rivals], dim=1) / 2
    return torch.tensor(math.log(temperature(logits, torch.zeros_like(labels))))
