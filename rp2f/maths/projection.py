"""Directions in which a layer's weights may move without harm to earlier tasks."""

import torch
from torch import Tensor


def without_conflict(gradient: Tensor, old: Tensor, margin: float, ridge: float) -> Tensor:
    """GEM's gradient: the nearest one that raises none of the losses with gradients `old` [k, n].

    It is gradient + oldᵀv. The dual problem for v ≥ margin is non-negative least squares.
    """
    from scipy.optimize import nnls  # slow to import

    agreement = (old @ gradient).cpu().double()
    if not (agreement < 0).any() or not agreement.isfinite().all():  # float16 may overflow
        return gradient
    rows = old.cpu().double()
    gram = rows @ rows.T + ridge * torch.eye(len(old))
    factor = torch.linalg.cholesky(gram)
    target = -torch.linalg.solve(factor, agreement + margin * gram.sum(dim=1))
    excess, _ = nnls(factor.T.numpy(), target.numpy())
    return gradient + (margin + torch.from_numpy(excess)).to(old) @ old


def extended_basis(basis: Tensor, covariance: Tensor, share: float) -> Tensor:
    """GPM's basis [d, k], with the fewest more columns that hold `share` of the inputs' energy."""
    outside = torch.eye(len(basis)).to(basis) - basis @ basis.T
    energies, directions = torch.linalg.eigh(outside @ covariance @ outside)  # rising
    left_out = energies.cumsum(dim=0)  # if that direction and all weaker ones are
    needed = left_out > (1 - share) * covariance.trace()
    return torch.cat([basis, directions[:, needed].flip(1)], dim=1)


def null_space_projector(covariance: Tensor, ratio: float) -> Tensor:
    """Adam-NSCL's P: onto the singular values within `ratio` of the smallest, with unit norm.

    A singular value below float32's rounding error counts as that error.
    """
    values, directions = torch.linalg.eigh(covariance)
    singular = values.abs()
    smallest = singular.min().clamp(min=torch.finfo(torch.float32).eps * singular.max())
    kept = directions[:, singular <= ratio * smallest]
    return kept @ kept.T / kept.shape[1] ** 0.5


def shrunk_projector(projector: Tensor, rows: Tensor, alpha: float) -> Tensor:
    """OWM's recursion, for a block of inputs [n, d] at once."""
    gain = projector @ rows.T
    inner = rows @ gain + alpha * torch.eye(len(rows)).to(rows)
    shrunk = projector - gain @ torch.linalg.solve_ex(inner, gain.T).result
    return (shrunk + shrunk.T) / 2
