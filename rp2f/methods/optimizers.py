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
    """SGD, with a learning rate that falls in steps."""

    def __init__(self, params: Any, **options: Any) -> None:
        own = OptimizerOptions(**options)
        super().__init__(params, own.lr, own.momentum, weight_decay=own.weight_decay)


class Trapezoid(LambdaLR):
    """A warm-up, plateau and cooldown. Its type tells the trainer to advance it every step."""


@dataclass
class OptimizerFactory(OptimizerOptions):
    """Builds each phase's optimiser and learning-rate scheduler.

    If set, `kind` replaces SGD, and `scheduler(optimizer, steps)` replaces the stepped decay.
    """

    kind: Callable[[Any], Optimizer] | None = None
    scheduler: Callable[[Optimizer, int], LRScheduler] | None = None

    def optimizer(self, groups: Groups) -> Optimizer:
        """Build an optimiser for modules, each with its own learning rate or None for `lr`."""
        own = [{"params": [*module.parameters()], "lr": lr or self.lr} for module, lr in groups]
        if self.kind is None and self.muon:
            return Muon(own, self.muon, self.momentum, self.weight_decay)
        if self.kind is None:
            return SteppedSGD(own, momentum=self.momentum, weight_decay=self.weight_decay)
        return self.kind([group | {"weight_decay": self.weight_decay} for group in own])

    def adam(self, lr: float, weight_decay: float = 0.0) -> "OptimizerFactory":
        """Return a factory for Adam, unless the user has chosen an optimiser."""
        return self if self.kind else replace(self, lr=lr, weight_decay=weight_decay, kind=Adam)

    def unscheduled(self) -> "OptimizerFactory":
        """Return a factory for an auxiliary phase, whose only schedule is `decay_at`."""
        return replace(self, scheduler=None, cooldown=0.0)

    def schedule(self, optimizer: Optimizer, epochs: int, steps: int) -> LRScheduler:
        if self.scheduler:
            return self.scheduler(optimizer, steps)
        if not self.cooldown:
            return LambdaLR(optimizer, partial(self.factor, epochs=epochs))

        def trapezoid(step: int) -> float:
            rise, fall = 20 * (step + 1) / steps, (steps - step) / (self.cooldown * steps)
            return self.factor(step * epochs // steps, epochs) * min(rise, 1, fall)

        return Trapezoid(optimizer, trapezoid)

    def factor(self, epoch: int, epochs: int) -> float:
        """Return the factor by which `decay_at` has lowered the rate in an epoch, from 0."""
        milestones = (math.ceil(round(share * epochs, 6)) for share in self.decay_at)
        return self.decay ** sum(epoch >= milestone for milestone in milestones)
