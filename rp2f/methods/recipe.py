"""The optimiser settings that a protocol gives to every method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, Optimizer

from rp2f.errors import require_range

Groups = Sequence[tuple[nn.Module, float | None]]


@dataclass
class Recipe:
    """SGD and its schedule, which restart with every task.

    Args:
        lr: The learning rate.
        momentum: SGD's momentum.
        weight_decay: SGD's weight decay.
        decay_at: The shares of a task's epochs after which the rate is multiplied by `decay`.
        decay: That factor.
    """

    lr: float = 0.05
    momentum: float = 0.0
    weight_decay: float = 0.0
    decay_at: tuple[float, ...] = ()
    decay: float = 0.1

    def __post_init__(self) -> None:
        require_range("optimizer.lr", self.lr, above=0)
        require_range("optimizer.momentum", self.momentum, at_least=0, below=1)
        require_range("optimizer.weight_decay", self.weight_decay, at_least=0)
        require_range("optimizer.decay", self.decay, above=0, at_most=1)
        for share in self.decay_at:
            require_range("optimizer.decay_at", share, above=0, at_most=1)

    def optimizer(self, groups: Groups) -> Optimizer:
        """For modules, each with a rate of its own or None for the recipe's."""
        return SGD(self._groups(groups), momentum=self.momentum, weight_decay=self.weight_decay)

    def adam(self, lr: float, weight_decay: float = 0.0) -> "Recipe":
        """The same schedule, for a method that is defined with Adam."""
        return _Adam(lr, 0.0, weight_decay, self.decay_at, self.decay)

    def factor(self, epoch: int, epochs: int) -> float:
        """What the rate is multiplied by in an epoch, counted from 0."""
        milestones = (math.ceil(round(share * epochs, 6)) for share in self.decay_at)
        return self.decay ** sum(epoch >= milestone for milestone in milestones)

    def _groups(self, groups: Groups) -> list[dict[str, Any]]:
        return [{"params": list(module.parameters()), "lr": lr or self.lr} for module, lr in groups]


class _Adam(Recipe):
    def optimizer(self, groups: Groups) -> Optimizer:
        return Adam(self._groups(groups), weight_decay=self.weight_decay)
