"""The optimiser and schedule that a protocol gives to every method."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, Optimizer

from rp2f.options.run import OptimizerOptions

Groups = Sequence[tuple[nn.Module, float | None]]


class Recipe(OptimizerOptions):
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
