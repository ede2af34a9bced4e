"""The optimiser and schedule that a protocol gives to every method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from rp2f.config.options import OptimizerOptions
from rp2f.methods.muon import Muon

Groups = Sequence[tuple[nn.Module, float | None]]


class SteppedSGD(SGD):
    """SGD, with a rate that falls in steps."""

    def __init__(self, params: Any, **options: Any) -> None:
        own = OptimizerOptions(**options)
        super().__init__(params, own.lr, own.momentum, weight_decay=own.weight_decay)


class Trapezoid(LambdaLR):
    """It counts steps, and multiplies the rate by `factor` too."""

    def __init__(
        self, optimizer: Optimizer, steps: int, cooldown: float, factor: Callable[[int], float]
    ) -> None:
        def share(step: int) -> float:
            rise, fall = 20 * (step + 1) / steps, (steps - step) / (cooldown * steps)
            return factor(step) * min(rise, 1, fall)

        super().__init__(optimizer, share)


@dataclass
class OptimizerFactory(OptimizerOptions):
    """`kind` takes the place of SGD, and `scheduler` that of the steps.

    The scheduler is made from an optimiser and the number of steps that it will take.
    """

    kind: Callable[[Any], Optimizer] | None = None
    scheduler: Callable[[Optimizer, int], LRScheduler] | None = None

    def optimizer(self, groups: Groups) -> Optimizer:
        """For modules, each with a rate of its own or None for the recipe's."""
        own = [{"params": [*module.parameters()], "lr": lr or self.lr} for module, lr in groups]
        if self.kind is None and self.muon:
            return Muon(own, self.muon, self.momentum, self.weight_decay)
        if self.kind is None:
            return SteppedSGD(own, momentum=self.momentum, weight_decay=self.weight_decay)
        return self.kind([group | {"weight_decay": self.weight_decay} for group in own])

    def adam(self, lr: float, weight_decay: float = 0.0) -> "OptimizerFactory":
        """For a method that is defined with Adam, unless the user has named an optimiser."""
        return self if self.kind else replace(self, lr=lr, weight_decay=weight_decay, kind=Adam)

    def unscheduled(self) -> "OptimizerFactory":
        """For an auxiliary phase, which has only the steps of `decay_at`."""
        return replace(self, scheduler=None, cooldown=0.0)

    def schedule(self, optimizer: Optimizer, epochs: int, steps: int) -> LRScheduler:
        if self.scheduler:
            return self.scheduler(optimizer, steps)
        factor = partial(self.factor, epochs=epochs)
        if self.cooldown:
            return Trapezoid(optimizer, steps, self.cooldown, lambda n: factor(n * epochs // steps))
        return LambdaLR(optimizer, factor)

    def factor(self, epoch: int, epochs: int) -> float:
        """What the steps multiply the rate by in an epoch, counted from 0."""
        milestones = (math.ceil(round(share * epochs, 6)) for share in self.decay_at)
        return self.decay ** sum(epoch >= milestone for milestone in milestones)
