"""The directions in which a class varies most, as a low-rank addition to a shared covariance."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Group(NamedTuple):
    """Some images of one class. With A for `axes` [R, D], A'A is their covariance or part of it."""

    images: float
    mean: Tensor
    axes: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Group":
        mean = features.mean(dim=0)
        return cls(len(features), mean, (features - mean) / len(features) ** 0.5)


def pooled(groups: Sequence[Group], rank: int) -> Group:
    """Join groups, and keep the `rank` principal axes of their covariance.

    Each axis is as long as the standard deviation along it. Those that do not exist are zero.
    """
    images = sum(group.images for group in groups)
    mean = torch.stack([group.images / images * group.mean for group in groups]).sum(dim=0)
    rows = torch.cat(
        [
            (group.images / images) ** 0.5 * torch.cat([group.axes, (group.mean - mean)[None]])
            for group in groups
        ]
    )
    if len(rows) > rows.shape[1]:  # the triangle has the same covariance, in fewer rows
        rows = torch.linalg.qr(rows, mode="r").R
    axes = torch.linalg.eigh(rows @ rows.T).eigenvectors.flip(1)[:, :rank].T @ rows
    return Group(images, mean, F.pad(axes, (0, 0, 0, rank - len(axes))))


def widened(axes: Tensor) -> tuple[Tensor, Tensor]:
    """Describe the covariances I + A'A, for each class's axes A in [C, R, D].

    Return directions V [C, R, D] and log-determinants [C]. By Woodbury's identity, the squared
    Mahalanobis length of x is then |x|² - |Vx|².
    """
    eye = torch.eye(axes.shape[1], dtype=axes.dtype)
    root = torch.linalg.cholesky_ex(eye + axes @ axes.mT).L
    directions = torch.linalg.solve_triangular(root, axes, upper=False)
    return directions, 2 * root.diagonal(dim1=1, dim2=2).log().sum(dim=1)
