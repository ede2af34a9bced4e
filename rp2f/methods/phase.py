"""The LightningModule for one phase of a task's training."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from rp2f.data.batches import Batch, Lesson
from rp2f.methods.optimizers import Groups, OptimizerFactory
from rp2f.networks.copies import copies_in

Losses = dict[str, Tensor]


class Phase(LightningModule):
    """Minimises a sum of named losses over some of a method's modules; all others are frozen.

    Each phase gets a Trainer of its own, so its optimiser and schedule start afresh. It must keep
    nothing across epochs outside the method's `state_dict` and its optimisers.
    """

    def __init__(
        self,
        method: nn.Module,
        lesson: Lesson,
        factory: OptimizerFactory,
        *,
        losses: Callable[[Batch], Losses],
        groups: Groups,
        name: str = "train",
        epochs: int | None = None,
        share: float = 1.0,
    ) -> None:
        """
        Args:
            losses: The terms to minimise on a batch.
            groups: The modules to train, each with its learning rate or None for the run's.
            epochs: The number of epochs, or None for a `share` of `trainer.max_epochs`.
        """
        super().__init__()
        self.method = method
        self.lesson = lesson
        self.factory = factory
        self.losses = losses
        self.groups = groups
        self.name = name
        self.epochs = epochs
        self.share = share
        self.clip: Callable[[Optimizer], None] = lambda _: None  # set by `Trainers.for_phase`
        self.accumulation = 1  # batches per optimiser step, also set there
        self._tracked: dict[str, list[Tensor]] = defaultdict(list)

    def training_data(self) -> Lesson:
        """Return the images to train on. Called once the earlier phases are over."""
        return self.lesson

    def setup(self, stage: str) -> None:
        """Freeze the other weights until `teardown`. Weights that were frozen already stay so."""
        modes = copies_in(self.method)
        self.method.train().zero_grad()
        for path, copy in modes.items():  # a teacher stays in the mode that it was given
            self.method.get_submodule(path).training = copy.training
        trained = {weight for module, _ in self.groups for weight in module.parameters()}
        self._frozen = [w for w in self.method.parameters() if w.requires_grad and w not in trained]
        for weight in self._frozen:
            weight.requires_grad_(False)

    def teardown(self, stage: str) -> None:
        for weight in self._frozen:
            weight.requires_grad_(True)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self.clip(optimizer)

    def configure_optimizers(self) -> Sequence[Optimizer]:
        return [self.factory.optimizer(self.groups)]

    def training_step(self, batch: Batch) -> Tensor | None:
        return self.total(self.losses(batch))

    def total(self, losses: Losses) -> Tensor:
        """Track loss terms and add them up."""
        self.track({f"loss/{name}": term for name, term in losses.items()})
        return torch.stack([term.float() for term in losses.values()]).sum()

    def track(self, values: Mapping[str, Tensor]) -> None:
        """Record scalars for TensorBoard. Unlike `log`, this is cheap and works in any hook."""
        for name, value in values.items():
            self._tracked[name].append(value.detach())

    def take_tracked(self) -> dict[str, Tensor]:
        """Return each tracked scalar's mean since the last call."""
        means = {name: torch.stack(values).float().mean() for name, values in self._tracked.items()}
        self._tracked.clear()
        return means


class Alternating(Phase):
    """A phase with one optimiser per group. A subclass's `training_step` calls `descend`."""

    automatic_optimization = False

    def configure_optimizers(self) -> Sequence[Optimizer]:
        return [self.factory.optimizer([group]) for group in self.groups]

    def on_fit_start(self) -> None:
        self._pending = [0] * len(self.groups)  # batches accumulated since each group's last step

    def descend(self, losses: Losses, group: int, *, last: bool | None = None) -> None:
        """Backpropagate, and step `group` after enough batches or the (epoch's) `last` one."""
        optimizers = self.optimizers()
        assert isinstance(optimizers, list)
        if (total := self.total(losses)).requires_grad:  # a backbone may freeze all of itself
            with torch.autocast(self.device.type, enabled=False):  # it is on in `training_step`
                self.manual_backward(total / self.accumulation)
            self._pending[group] += 1
            last = self.trainer.is_last_batch if last is None else last
            if last or self._pending[group] == self.accumulation:
                optimizers[group].step()
                optimizers[group].zero_grad()
                self._pending[group] = 0
