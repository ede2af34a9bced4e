"""Building the optimiser and scheduler that the settings name, and stepping the scheduler."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from rp2f.config.settings import Settings, build_objects
from rp2f.errors import InputError, as_input_error
from rp2f.methods.optimizers import OptimizerFactory, Trapezoid
from rp2f.methods.phase import Phase


class Schedule(Callback):
    """Steps the schedulers. None is saved: a resumed phase steps a new one to its position."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Phase) and trainer.max_epochs
        self.accumulation, epochs = pl_module.accumulation, trainer.max_epochs
        self.steps = math.ceil(trainer.num_training_batches / self.accumulation)
        for group in (group for each in trainer.optimizers for group in each.param_groups):
            group["lr"] = group.pop("initial_lr", group["lr"])
        self.schedulers = [
            pl_module.factory.schedule(each, epochs, epochs * self.steps)
            for each in trainer.optimizers
        ]

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        step = trainer.current_epoch * self.steps + batch_idx // self.accumulation
        for scheduler in self.schedulers:
            _advance(scheduler, trainer.current_epoch, step)


def build_optimizer_factory(settings: Settings) -> OptimizerFactory:
    """Try the optimiser and the scheduler on a small layer, and refuse them if they fail."""
    given, layer = settings["optimizer"], nn.Conv2d(1, 1, 1)
    if "class_path" in given:
        with as_input_error(f"The optimizer {given['class_path']} cannot train this network"):
            kind = build_objects(settings, optimizer=Callable[[Any], Optimizer]).optimizer
            layer(torch.ones(1, 1, 1, 1)).sum().backward()
            (tried := kind([*layer.parameters()])).step()
            factory = OptimizerFactory(
                tried.defaults["lr"], 0, tried.defaults.get("weight_decay", 0)
            )
        factory.kind = kind
    else:
        factory = OptimizerFactory(**given)
    named = settings["lr_scheduler"]
    if (named or factory.cooldown) and settings["data"]["scenario"] == "blurry":
        option = "lr_scheduler" if named else "optimizer.cooldown"
        raise InputError(f"{option} restarts with every task, and a stream has none.")
    if named:
        factory.scheduler = lambda optimizer, steps: _scheduler(named, optimizer, steps)
        with as_input_error(f"The lr_scheduler {named['class_path']} cannot be used"):
            _advance(factory.schedule(factory.optimizer([(layer, None)]), 100, 100), 1, 1)
    return factory


def _scheduler(named: Settings, optimizer: Optimizer, steps: int) -> LRScheduler:
    """Build the scheduler. A cycle without a length gets this task's number of steps."""
    options = named.get("init_args", {})
    if options.get("total_steps", 0) is None and not options.get("steps_per_epoch"):
        named = named | {"init_args": options | {"total_steps": steps}}
    kind = Callable[[Optimizer], LRScheduler]
    return build_objects({"lr_scheduler": named}, lr_scheduler=kind).lr_scheduler(optimizer)


def _advance(scheduler: LRScheduler, epoch: int, step: int) -> None:
    """Step a scheduler up to now. The trapezoid and cyclic ones count steps, the others epochs."""
    goal = step if isinstance(scheduler, CyclicLR | OneCycleLR | Trapezoid) else epoch
    while scheduler.last_epoch < min(goal, getattr(scheduler, "total_steps", math.inf) - 1):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            scheduler.step()
