"""Classes as Gaussians with one shared covariance: linear discriminant analysis."""

from dataclasses import dataclass

import torch
from torch import Tensor

_LEAST_SHRINKAGE = 0.01


@dataclass(frozen=True)
class Gaussians:
    """Each class's mean [C, D], and the within-class covariance [D, D] of `count` images."""

    means: Tensor
    covariance: Tensor
    count: int

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, classes: int) -> "Gaussians":
        sums = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)
        means = sums / torch.bincount(labels, minlength=classes)[:, None]
        residuals = features - means[labels]
        return cls(means, residuals.T @ residuals / len(labels), len(labels))

    def joined(self, later: "Gaussians") -> "Gaussians":
        """What `fit` would give on both sets of images, whose classes differ."""
        count = self.count + later.count
        covariance = torch.lerp(self.covariance, later.covariance, later.count / count)
        return Gaussians(torch.cat([self.means, later.means]), covariance, count)

    def mapped(self, weight: Tensor) -> "Gaussians":
        """What `fit` would give on the features after a linear map."""
        covariance = weight @ self.covariance @ weight.T
        return Gaussians(self.means @ weight.T, covariance, self.count)

    def discriminant(self) -> tuple[Tensor, Tensor]:
        """The (weight, bias) whose outputs are log-posteriors, for equally likely classes."""
        variance = self.covariance.diagonal().mean()
        if variance < 1e-12:  # one image a class: the nearest mean decides
            variance = variance.new_ones(())
        share = self.shrinkage()
        covariance = (1 - share) * self.covariance
        covariance.diagonal().add_(share * variance)
        # Shifting all logits alike changes nothing, and small ones keep float32 accurate.
        centre = self.means.mean(dim=0)
        weight = torch.linalg.solve(covariance, (self.means - centre).T).T
        return weight, -(weight * (self.means + centre)).sum(dim=1) / 2

    def shrinkage(self) -> float:
        """How far the covariance is pulled towards a sphere; far, if there are few images.

        This is the oracle approximating shrinkage of Chen et al. (2010) for many dimensions.
        """
        squares = self.covariance.square().sum().item()
        trace = self.covariance.trace().item()
        spread = (self.count - len(self.means) + 1) * (squares - trace**2 / len(self.covariance))
        return min(1.0, max(_LEAST_SHRINKAGE, (squares + trace**2) / spread)) if spread > 0 else 1.0
