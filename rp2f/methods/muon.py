"""Muon (Jordan et al., 2024) for convolutions, which torch's own Muon does not accept."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD

from rp2f.networks.precision import has_bfloat16

_POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # the authors' coefficients
_ITERATIONS = 3
_MOMENTUM = 0.8


def orthogonalised(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and bring all but the smallest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class Muon(SGD):
    """SGD, except that a kernel's step is its Nesterov momentum, orthogonalised.

    In every direction that step has a length of `ratio` x the learning rate, whatever the gradient.
    """

    def __init__(self, params: Any, ratio: float, momentum: float, weight_decay: float) -> None:
        super().__init__(
            params, momentum=momentum, weight_decay=weight_decay, nesterov=momentum > 0
        )
        self.ratio = ratio

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        kernels = []
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.dim() == 4 and weight.grad is not None:
                    self._move(weight, weight.grad, self.ratio * group["lr"], group["weight_decay"])
                    kernels.append((weight, weight.grad))
                    weight.grad = None  # so that SGD skips it
        super().step()
        for weight, gradient in kernels:
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _move(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        ahead = gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        ahead = ahead.permute(0, 2, 3, 1)  # as channels-last weights lie in memory
        ahead = ahead.bfloat16() if has_bfloat16(weight.device) else ahead
        with torch.autocast(weight.device.type, enabled=False):
            step = orthogonalised(ahead.flatten(1)).reshape_as(ahead).permute(0, 3, 1, 2)
        if decay:
            weight.mul_(1 - rate * decay)
        weight.sub_(step, alpha=rate)
