"""The callbacks that log, seed and save every epoch of every method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from rp2f.methods.phase import Phase
from rp2f.networks import replicas
from rp2f.networks.normalisation import running_statistics
from rp2f.storage.checkpoint import read_checkpoint
from rp2f.training.run import Run


@dataclass(frozen=True)
class Stage:
    """A phase, its number of epochs, and whether it ends its lesson."""

    phase: Phase
    epochs: int
    is_last: bool
    noun: str = "task"

    def describe(self, epoch: int) -> str:
        """Return the position for a message, such as "task 2/10, epoch 3/5"."""
        lesson, name = self.phase.lesson, self.phase.name
        first, last = lesson.span.start + 1, lesson.number
        tasks = f"{self.noun} {last}" if first == last else f"{self.noun}s {first}-{last}"
        phase = "" if name == "train" else f"{name} "
        place = f"{tasks}/{lesson.task_count + lesson.untaught}" if lesson.span else "the update"
        return f"{place}, {phase}epoch {epoch + 1}/{self.epochs}"


class RunCallback(Checkpoint):
    """Subclasses Checkpoint, whose `on_train_epoch_end` Lightning calls after the module's."""

    def __init__(self, run: Run, stage: Stage) -> None:
        self.run, self.stage, self.phase = run, stage, stage.phase


class AverageStatistics(Callback):
    """Averages BatchNorm statistics over the processes before a phase's own end-of-epoch work."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        replicas.average(running_statistics(pl_module).values())


class LossCurves(RunCallback):
    """Logs what the phase tracks, shows progress, and stops the run when a loss is not finite."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses: dict[str, float] = {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.run.state.step += 1
        counted = len(self.phase.lesson.labels) if self.phase.name == "train" else 0
        where = self.stage.describe(trainer.current_epoch)
        self.run.progress.advance(counted / trainer.num_training_batches, where)
        due = self.run.state.step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        if due and batch_idx + 1 < trainer.num_training_batches:
            self._log(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer)
        losses = "  ".join(f"{name} {value:.3f}" for name, value in self.losses.items())
        if not self.phase.lesson.streams:  # a stream prints its scores instead
            self.run.progress.end_epoch(f"{self.stage.describe(trainer.current_epoch)}   {losses}")

    def _log(self, trainer: Trainer) -> None:
        tracked = self.phase.take_tracked()
        replicas.average(tracked.values())
        scalars = {name: value.item() for name, value in tracked.items()}
        losses = {n.removeprefix("loss/"): v for n, v in scalars.items() if n.startswith("loss/")}
        if not torch.tensor(list(losses.values())).isfinite().all():
            raise self.run.diverged("the loss", self.stage.describe(trainer.current_epoch))
        self.losses |= losses
        self.run.log(scalars | {"learning_rate": trainer.optimizers[0].param_groups[0]["lr"]})


class EpochCheckpoints(RunCallback):
    """Seeds each epoch. At its end, makes all processes' weights equal and saves the run."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.reseed(self.run.state.phase, trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, state = self.run, self.run.state
        replicas.average(running_statistics(run.method).values())
        run.synchronise(self.stage.describe(trainer.current_epoch))
        state.epoch += 1
        if state.epoch == self.stage.epochs:
            state.phase, state.epoch = state.phase + 1, 0
        if state.epoch or not self.stage.is_last:  # the loop saves after a lesson's last epoch
            trainer.save_checkpoint(run.folder.checkpoint, weights_only=False)
            run.signals.after_save()


class RunCheckpoints(TorchCheckpointIO):
    """Saves the Trainer's loops and optimisers in the run's checkpoint, and reads them back."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def save_checkpoint(self, checkpoint: dict[str, Any], *_: Any, **__: Any) -> None:
        self.run.save(checkpoint)

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        tensors = self.run.method.state_dict(prefix="method.")  # they are restored already
        return read_checkpoint(Path(path)).lightning | {"state_dict": tensors}
