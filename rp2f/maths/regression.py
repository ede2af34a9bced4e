"""Linear models fitted to features.

They are solved in float64 on the features' device, and shaped as the weights of an `nn.Linear`.
The functions return them in the features' own type.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Pairs(NamedTuple):
    """Sums over rows x and their targets y: of xx', xy', x and 1."""

    gram: Tensor
    cross: Tensor
    total: Tensor
    rows: Tensor

    @classmethod
    def of(cls, source: Tensor, target: Tensor) -> "Pairs":
        x, y = source.double(), target.double()
        return cls(x.T @ x, x.T @ y, x.sum(dim=0), x.new_tensor(len(x)))

    def plus(self, other: "Pairs") -> "Pairs":
        return Pairs(*map(torch.add, self, other))

    def ridge_towards_identity(self, pull: float) -> Tensor:
        """The linear map from x to y, pulled towards the identity.

        It minimises the summed squared error plus `pull` times the total variance of x times the
        squared distance from the identity, so the pull counts for more when the rows are few. It
        has no bias, which would move every vector: those at right angles to all x stay put.
        """
        return self._solved(pull)[0]

    def _solved(self, pull: float) -> tuple[Tensor, Tensor]:
        """Return the ridge map, and the Cholesky factor of the matrix that it inverts."""
        squares, mean = self.gram.diagonal() / self.rows, self.total / self.rows
        spread = (squares - mean.square()).sum().clamp(min=1e-9 * squares.mean().item() + 1e-30)
        identity = _identity_for(self.gram)
        root = torch.linalg.cholesky_ex(self.gram + pull * spread * identity).L
        return identity + torch.cholesky_solve(self.cross - self.gram, root).T, root

    def map_and_errors(self, source: Tensor, target: Tensor, pull: float) -> tuple[Tensor, Tensor]:
        """Return the ridge map, and the covariance of its errors on rows that it was not fitted to.

        `source` and `target` are the rows of these sums. Each is left out in turn, which divides
        its residual by one minus its leverage.
        """
        weight, root = self._solved(pull)
        root, source = root.float(), source.float()  # an estimate needs no more
        leverages = torch.linalg.solve_triangular(root.T, source, upper=True, left=False)
        unseen = (1 - leverages.square().sum(dim=1, keepdim=True)).clamp(min=1e-3)
        errors = (target.float() - source @ weight.float().T) / unseen
        return weight, (errors.T @ errors).double() / len(errors)


def drift_pull(classes: int, with_errors: bool = False) -> float:
    """Return a drift map's pull towards the identity. Few classes say little about others' drift.

    The pull can be weaker if the head allows for the map's errors.
    """
    return (0.4 if with_errors else 2) / classes


def drift_map(source: Tensor, target: Tensor, classes: int) -> Tensor:
    """Return the linear map from a task's features under one encoder to those under another."""
    return Pairs.of(source, target).ridge_towards_identity(drift_pull(classes)).to(source)


def logistic(features: Tensor, labels: Tensor, classes: int, l2: float) -> tuple[Tensor, Tensor]:
    """The softmax classifier that minimises mean cross-entropy + `l2` x its squared weights."""
    x = features.detach().double()
    mean = x.mean(dim=0)
    x = x - mean  # the bias is free, so centring changes only how fast L-BFGS converges
    # It solves for the weights of whitened features, which takes half as many steps. A softmax
    # that fits well has a curvature of about 0.01 x their covariance, to which the penalty adds.
    curvature = x.T @ x / len(x) + 2 * l2 / 0.01 * _identity_for(x)
    root = torch.linalg.cholesky_ex(curvature).L  # the caller sees non-finite features as NaN
    whitened = x.new_zeros(classes, x.shape[1], requires_grad=True)
    bias = x.new_zeros(classes, requires_grad=True)
    solver = torch.optim.LBFGS(
        [whitened, bias],
        max_iter=500,
        history_size=20,
        tolerance_grad=1e-5,
        line_search_fn="strong_wolfe",
    )

    def unwhitened() -> Tensor:
        return torch.linalg.solve_triangular(root, whitened, upper=False, left=False)

    def objective() -> Tensor:
        solver.zero_grad()
        weight = unwhitened()
        value = F.cross_entropy(F.linear(x, weight, bias), labels) + l2 * weight.square().sum()
        value.backward()
        return value.detach()

    solver.step(objective)
    weight = unwhitened().detach()
    return weight.to(features), (bias.detach() - weight @ mean).to(features)


def best_ridge(features: Tensor, targets: Tensor, share: float) -> float:
    """The power of ten under which the first `share` of the rows predict the others best.

    One decomposition serves all of them. It skips those that float32 rounding would drown.
    """
    fitted = max(1, int(share * len(features)))
    x, y = features.double(), targets.double()
    if fitted > x.shape[1]:
        spectrum, basis = torch.linalg.eigh(x[:fitted].T @ x[:fitted])
        left, right = x[fitted:] @ basis, basis.T @ (x[:fitted].T @ y[:fitted])
    else:
        spectrum, basis = torch.linalg.eigh(x[:fitted] @ x[:fitted].T)
        left, right = x[fitted:] @ x[:fitted].T @ basis, basis.T @ y[:fitted]
    powers = [10.0**n for n in range(-8, 9) if 10.0**n > 1e-7 * spectrum[-1] or n == 8]
    return min(powers, key=lambda p: float((left / (spectrum + p) @ right - y[fitted:]).norm()))


def _identity_for(rows: Tensor) -> Tensor:
    return torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
