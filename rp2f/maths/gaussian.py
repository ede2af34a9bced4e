"""Classes as Gaussians with one shared covariance: linear discriminant analysis, in float64."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_LEAST_SHRINKAGE = 0.01
# Both were chosen on validation images, for classes of three and five beside larger ones.
_PROFILE_POWER = 0.4  # classes differ more, even after whitening, where their images vary more
_DOUBT_SHARE = 0.2  # the share of a mean's expected squared error that its distances are forgiven


@dataclass(frozen=True)
class Moments:
    """Sums over images, which can be added and taken away in any order.

    Args:
        counts: Each class's number of images [C].
        sums: The sum of each class's features [C, D].
        products: The sum of all features' outer products [D, D].
        spare: The degrees of freedom that the images of removed classes have left in `products`.
    """

    counts: Tensor
    sums: Tensor
    products: Tensor
    spare: Tensor

    @classmethod
    def zeros(cls, classes: int, width: int) -> "Moments":
        shapes = ((classes,), (classes, width), (width, width), ())
        return cls(*(torch.zeros(shape, dtype=torch.float64) for shape in shapes))

    def plus(self, other: "Moments", labels: Tensor, sign: int = 1) -> "Moments":
        """Add other sums, or subtract them for a `sign` of -1. Their classes get these labels."""
        return Moments(
            self.counts.index_add(0, labels, other.counts, alpha=sign),
            self.sums.index_add(0, labels, other.sums, alpha=sign),
            self.products.add(other.products, alpha=sign),
            self.spare + sign * other.spare,
        )

    def with_images(self, features: Tensor, labels: Tensor, times: Tensor) -> "Moments":
        """Add each image a number of `times`, where -1 takes it away."""
        weighted = features.double() * times[:, None]
        each = Moments(times.double(), weighted, weighted.T @ features.double(), 0 * self.spare)
        return self.plus(each, labels)

    def with_means_of(self, other: "Moments") -> "Moments":
        """Return moments with the counts and means of `other`, and this within-class scatter."""
        products = self.scatter() + other._between()
        return replace(other, products=products, spare=self.freedom - other.freedom + other.spare)

    def first(self, classes: int) -> "Moments":
        """Keep the first classes. The others' share of the scatter cannot be removed, and stays."""
        if classes == len(self.counts):
            return self
        kept = replace(self, counts=self.counts[:classes].clone(), sums=self.sums[:classes].clone())
        return self.with_means_of(kept)

    def mapped(self, weight: Tensor) -> "Moments":
        """Return the moments after a linear map of the features, computed on the map's device."""
        sums = self.sums.to(weight) @ weight.T
        products = weight @ self.products.to(weight) @ weight.T
        return replace(self, sums=sums.cpu(), products=products.cpu())

    def without_negative_variances(self) -> "Moments":
        """Set to zero the negative variances that subtracting one estimate from another leaves."""
        variances, axes = torch.linalg.eigh(self.scatter())
        return replace(self, products=axes * variances.relu() @ axes.T + self._between())

    @property
    def freedom(self) -> Tensor:
        """The scatter's degrees of freedom."""
        return (self.counts - self.counts.sign()).sum() + self.spare

    def means(self) -> Tensor:
        return self.sums / self.counts.where(self.counts != 0, 1)[:, None]

    def scatter(self) -> Tensor:
        """Return the scatter matrix of the images around their classes' means."""
        return self.products - self._between()

    def _between(self) -> Tensor:
        return self.means().T @ self.sums


class Covariance(NamedTuple):
    """The covariance that all classes share, pulled by a `share` towards a sphere."""

    root: Tensor  # its Cholesky factor
    share: float
    variance: float  # the sphere's variance
    freedom: float  # 0 if the images show no scatter, so that the nearest mean decides

    @classmethod
    def of(cls, moments: Moments) -> "Covariance":
        freedom = moments.freedom.item()
        covariance = moments.scatter() / max(freedom, 1)
        variance = covariance.diagonal().mean().item()
        if freedom < 1 or variance * freedom <= 1e-10 * moments.products.diagonal().mean():
            covariance, variance, freedom = 0 * covariance, 1.0, 0
        share = shrinkage(covariance, freedom)
        sphere = variance * torch.eye(len(covariance), dtype=torch.float64)
        root = torch.linalg.cholesky_ex(covariance.lerp(sphere, share)).L
        return cls(root, share, variance, freedom)

    def whitening(self) -> Tensor:
        eye = torch.eye(len(self.root), dtype=torch.float64)
        return torch.linalg.solve_triangular(self.root, eye, upper=False)


class Discriminant:
    """Squared Mahalanobis distances from equally likely classes.

    A mean of few images is noisy, and so looks far from everything. It is drawn towards the centre
    of all classes, as by James and Stein, relative to the largest class. Equal classes stay put.
    """

    def __init__(self, moments: Moments) -> None:
        self.counts, width = moments.counts, moments.sums.shape[1]
        covariance = Covariance.of(moments)
        root, share, variance, freedom = covariance
        if len(self.counts) and 2 * self.counts.min() < self.counts.max():
            variances, axes = torch.linalg.eigh(root @ root.T)  # slower, but small classes need it
            self.whitening, profile = axes.T / variances.sqrt()[:, None], variances**_PROFILE_POWER
        else:
            self.whitening, profile = covariance.whitening(), root.new_ones(width)
        self.centre = moments.means().mean(dim=0)  # small logits keep float32 accurate
        self._own_means = self.whitened(moments.means())
        self._image_share = (1 - share) / max(freedom, 1)  # one image's weight in the covariance

        # An image's squared distance from its class, if the covariance had never seen it.
        seen = (width - share * variance * self.whitening.square().sum()).item()
        self._leverage = seen / max(freedom, 1)
        noise = (seen / (1 - share) if share < 1 else width) / (1 - self._leverage)
        errors = noise * bool(freedom) / width / self.counts
        self.means, self._trust, self._allowances = _shrunk(self._own_means, errors, profile)
        self.squared_lengths = self.means.square().sum(dim=1) - self._allowances

    def whitened(self, features: Tensor) -> Tensor:
        return (features - self.centre) @ self.whitening.T

    def linear(self) -> tuple[Tensor, Tensor]:
        """Return the (weight, bias) whose outputs are log-posteriors."""
        weight = self.means @ self.whitening
        return weight, -weight @ self.centre - self.squared_lengths / 2

    def distances(self, features: Tensor, learnt_as: Tensor) -> Tensor:
        """Return leave-one-out distances [N, C]. `learnt_as` is -1 for an image not in the sums.

        Any other image is removed from its class's mean and, by Sherman-Morrison, the covariance.
        """
        points, learnt = self.whitened(features), learnt_as >= 0
        counts, rows = self.counts[learnt_as].clamp(min=2), torch.arange(len(points))
        residuals = (points - self._own_means[learnt_as]) * learnt[:, None]
        share = self._image_share * counts / (counts - 1)
        gain = share / (1 - share * residuals.square().sum(dim=1)).clamp(min=1e-9)
        along = (points * residuals).sum(dim=1, keepdim=True) - residuals @ self.means.T
        found = squared_distances(points, self.means, self.squared_lengths)
        found += gain[:, None] * along.square()
        moved = self._trust[learnt_as] / (counts - 1)[:, None] * residuals
        gaps = points - self.means[learnt_as] + moved
        own = gaps.square().sum(dim=1) + gain * (gaps * residuals).sum(dim=1).square()
        own = (own - self._allowances[learnt_as]).relu()
        return found.index_put((rows[learnt], learnt_as[learnt]), own[learnt])

    def distances_without(
        self, points: Tensor, groups: Tensor, labels: Tensor, estimated: Tensor | None = None
    ) -> Tensor:
        """Return the distances [N, C] of `whitened` points, each with its group [N, G, D] left out.

        A group is removed from its class's mean and, by Woodbury's identity, the covariance. One
        that is only `estimated` is taken to have no more leverage there than the average image.
        """
        residuals = groups - self._own_means[labels, None]
        totals, left = residuals.sum(dim=1), self.counts[labels, None] - groups.shape[1]
        removed = torch.cat([residuals, (totals / left.sqrt())[:, None]], dim=1)
        shares, axes = torch.linalg.eigh(self._image_share * removed @ removed.mT)
        if estimated is not None:
            shares = shares.where(~estimated[:, None], shares.clamp(max=self._leverage))
        gains = self._image_share / (1 - shares).clamp(min=1e-9)
        directions = (axes * gains.sqrt()[:, None]).mT @ removed
        along = directions @ points[:, :, None] - directions @ self.means.T
        found = squared_distances(points, self.means, self.squared_lengths)
        found += along.square().sum(dim=1)
        gaps = points - self.means[labels] + self._trust[labels] * totals / left
        own = gaps.square().sum(dim=1) + (directions @ gaps[:, :, None]).square().sum(dim=(1, 2))
        own = (own - self._allowances[labels]).relu()
        return found.index_put((torch.arange(len(points)), labels), own)


def _shrunk(means: Tensor, errors: Tensor, profile: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the means [C, D] of a random-effects model, their weights on the data, and allowances.

    `means` are centred and whitened, and `errors` [C] is their variance in each direction. The true
    means are taken to vary in proportion to `profile` [D], by a factor that is fitted here.
    """
    if len(means) < 2:
        return means, torch.ones_like(means), torch.zeros_like(errors)
    excess = means.square().sum(dim=0) / (len(means) - 1) - errors.mean()
    spread = (excess @ profile / (profile @ profile)).clamp(min=1e-12) * profile
    totals = spread + errors[:, None]
    centre = (means / totals).sum(dim=0) / (1 / totals).sum(dim=0)  # large classes count for more
    trust, doubts = totals.amin(dim=0) / totals, (spread * errors[:, None] / totals).sum(dim=1)
    return centre.lerp(means, trust), trust, _DOUBT_SHARE * (doubts - doubts.min())


def shrinkage(covariance: Tensor, freedom: float) -> float:
    """Return how far to pull a covariance towards a sphere: far, if there are few images.

    This is the oracle approximating shrinkage of Chen et al. (2010) for many dimensions.
    """
    squares, trace = covariance.square().sum().item(), covariance.trace().item()
    spread = (freedom + 1) * (squares - trace**2 / len(covariance))
    return min(1.0, max(_LEAST_SHRINKAGE, (squares + trace**2) / spread)) if spread > 0 else 1.0


def squared_distances(points: Tensor, means: Tensor, squared_lengths: Tensor) -> Tensor:
    """Take the means' lengths as an argument: OpenCV 4 crashes on an exported sum of constants."""
    squares = (points * points).sum(dim=1, keepdim=True)
    return (squares + F.linear(-2 * points, means, squared_lengths)).relu()


def familiarity(distances: Tensor) -> Tensor:
    """Return how much nearer the nearest class is than the next, from 0 to 1 (Lowe's ratio)."""
    nearest = distances.amin(dim=1, keepdim=True)
    second = torch.where(distances > nearest, distances, 1e30).amin(dim=1, keepdim=True)
    tied = torch.where(distances > nearest, 0.0, 1.0).sum(dim=1, keepdim=True) > 1.5
    return torch.where(tied, 0.0, 1 - nearest / second).flatten()
