"""What happens around every epoch of every method, in the order that `sequence` lists them."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from rp2f import replicas
from rp2f.methods.parts.features import Features
from rp2f.methods.phase import Phase
from rp2f.networks.normalisation import running_statistics
from rp2f.results.record import SETTINGS
from rp2f.results.scores import bwt
from rp2f.results.tables import headline
from rp2f.training.board import Board
from rp2f.training.checkpoint import embed
from rp2f.training.run import Run
from rp2f.training.scoring import score
from rp2f.training.state import Stage


class RunCallback(Checkpoint):
    """A Checkpoint, because only those get `on_train_epoch_end` after the module has had it."""

    def __init__(self, run: Run, stage: Stage, phase: Phase) -> None:
        self.run = run
        self.stage = stage
        self.phase = phase

    def log_scalars(self, trainer: Trainer, scalars: Mapping[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(dict(scalars), step=self.run.state.step)


class AverageStatistics(Callback):
    """Averages BatchNorm statistics over the processes before a phase's own end-of-epoch work."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        replicas.average(running_statistics(pl_module).values())


class Curves(RunCallback):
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
        self.run.progress.end_epoch(f"{self.stage.describe(trainer.current_epoch)}   {losses}")

    def _log(self, trainer: Trainer) -> None:
        tracked = self.phase.take_tracked()
        replicas.average(tracked.values())
        scalars = {name: value.item() for name, value in tracked.items()}
        losses = {n.removeprefix("loss/"): v for n, v in scalars.items() if n.startswith("loss/")}
        if not torch.tensor(list(losses.values())).isfinite().all():
            raise self.run.diverged("the loss", self.stage.describe(trainer.current_epoch))
        self.losses |= losses
        rate = trainer.optimizers[0].param_groups[0]["lr"]
        self.log_scalars(trainer, scalars | {"learning_rate": rate})


class Lifecycle(RunCallback):
    """Seeds every epoch, calls the method's task hooks, and leaves one sound model everywhere."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.stage.opens_lesson and self.run.state.epoch == 0:
            self.run.reseed("begin", alike=True)
            self.run.method.begin_task(self.phase.lesson)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.reseed(self.run.state.phase, trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        replicas.average(running_statistics(self.run.method).values())
        self._agree(trainer)
        if self.stage.ends_lesson(trainer.current_epoch):
            self.run.reseed("end", alike=True)
            findings = self.run.method.end_task(self.phase.lesson) or {}
            self._agree(trainer)
            for name, values in findings.items():
                tasks = self.run.state.record.analyses.setdefault(name, {})
                tasks[str(self.stage.tasks.stop)] = values

    def _agree(self, trainer: Trainer) -> None:
        tensors = self.run.method.state_dict().values()
        replicas.copy_first(tensors)
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise self.run.diverged("the weights", self.stage.describe(trainer.current_epoch))


class AccuracyMatrices(RunCallback):
    """Adds a row to both matrices when a task ends, and logs it with ACC and BWT."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.stage.ends_lesson(trainer.current_epoch):
            return
        run, learnt = self.run, self.stage.tasks.stop
        record = run.state.record
        scalars: dict[str, float | None] = {}
        record.add_row(*score(run.method, run.data, learnt, run.place))
        for key, matrix in record.matrices.items():
            scalars |= {f"{key}/task_{task + 1:02}": cell for task, cell in enumerate(matrix[-1])}
            scalars |= {f"{key}/acc": record.acc(key), f"{key}/bwt": bwt(matrix)}
        self.log_scalars(trainer, {n: value for n, value in scalars.items() if value is not None})
        if isinstance(trainer.logger, Board):
            trainer.logger.log_matrices()
        both = (f"{title} {headline(record, key)}" for key, title in SETTINGS.items())
        run.progress.say(f"After task {learnt}: {' | '.join(both)}")


class SingularValues(RunCallback):
    """Records the spectrum of the final features, which RP2F's prior is meant to even out."""

    images = 1000

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        method, lesson, record = self.run.method, self.phase.lesson, self.run.state.record
        if record.learnt == len(record.tasks) and method.trains_extractor(lesson.task):
            self.run.reseed("spectrum", alike=True)
            sample = Features(method.extractor, lesson, False, lesson.balanced(self.images))
            record.singular_values = torch.linalg.svdvals(sample.under({})).tolist()


class Save(RunCallback):
    """Moves the run's position on and saves it after every epoch; the results follow each task."""

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        state, record = self.run.state, self.run.state.record
        ends_lesson = self.stage.ends_lesson(trainer.current_epoch)
        if ends_lesson:
            state.lesson, state.phase, state.epoch = state.lesson + 1, 0, 0
        elif self.stage.is_last_epoch(trainer.current_epoch):
            state.phase, state.epoch = state.phase + 1, 0
        else:
            state.epoch += 1
        record.seconds = self.run.seconds()
        record.finished = record.learnt == len(record.tasks)
        record.stored_numbers = sum(t.numel() for t in self.run.method.state_dict().values())
        for logger in trainer.loggers:
            logger.save()
        trainer.save_checkpoint(self.run.folder.checkpoint, weights_only=False)
        if ends_lesson and trainer.is_global_zero:
            record.write(self.run.folder.results)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        embed(checkpoint, self.run.state)
