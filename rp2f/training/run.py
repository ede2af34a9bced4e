"""A run in progress."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from lightning.pytorch.loggers import Logger

from rp2f import replicas
from rp2f.data.batches import Lesson
from rp2f.data.cache import remembering
from rp2f.data.features import Features
from rp2f.data.module import Process, TaskData
from rp2f.data.stream import Stream
from rp2f.errors import Stopped
from rp2f.formats.checkpoint import write_checkpoint
from rp2f.formats.kept_tasks import keep, kept_file
from rp2f.formats.results import write_results
from rp2f.formats.schema import RunState
from rp2f.methods import Method
from rp2f.model.exam import Exam, change
from rp2f.model.model import Model
from rp2f.options.settings import decisive
from rp2f.readouts.base import Readout
from rp2f.results.record import SETTINGS
from rp2f.results.tables import accuracy, headline
from rp2f.training.board import Board
from rp2f.training.folder import RunFolder
from rp2f.training.progress import Progress
from rp2f.training.signals import Signals

_SPECTRUM_IMAGES = 1000


class Run:
    """What the loop and its callbacks share. They keep nothing of their own between epochs."""

    def __init__(
        self,
        model: Model,
        data: TaskData,
        state: RunState,
        folder: RunFolder,
        process: Process,
        progress: Progress,
        signals: Signals,
    ) -> None:
        assert isinstance(model.method, Method)
        self.model, self.method, self.data, self.state = model, model.method, data, state
        self.readouts = [each for each in model.readouts.values() if isinstance(each, Readout)]
        self.folder, self.process, self.progress, self.signals = folder, process, progress, signals
        self.loggers: list[Logger] = []
        self.before: Model | None = None  # the model that `learn` started from
        self._exam: Exam | None = None
        self._began = time.monotonic() - state.record.seconds

    def reseed(self, *moment: int | str, alike: bool = False) -> None:
        """Derive all randomness from the seed and the moment, so that none needs saving.

        The data's generator is the same on every process. Torch's own, which drives dropout, is so
        only if `alike`.
        """
        key = (self.state.record.seed, self.state.lesson, *moment)
        self.data.generator.manual_seed(_digest(*key))
        torch.manual_seed(_digest(*key, 0 if alike else self.process.rank))

    def agree(self, where: str) -> None:
        """Give every process the first one's model, and stop if that is not finite."""
        tensors = self.model.state_dict().values()
        replicas.copy_first(tensors)
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise self.diverged("the weights", where)

    def spectrum(self, lesson: Lesson) -> list[float]:
        """The features' singular values, which RP2F's prior is meant to even out."""
        self.reseed("spectrum", alike=True)
        sample = Features(self.method.extractor, lesson, lesson.balanced(_SPECTRUM_IMAGES))
        return torch.linalg.svdvals(sample.extracted()).tolist()

    def cached_features(self, lesson: Lesson) -> AbstractContextManager[None]:
        trains = self.method.trains_extractor(lesson.earlier, lesson.counts)
        folder = None if trains else self.state.record.config["feature_cache"]
        return remembering(self.method.extractor, self.model.description.readout["grids"], folder)

    @property
    def exam(self) -> Exam:
        self._exam = self._exam or self._exam_of(self.model)
        return self._exam

    def encoder_changed(self) -> None:
        self._exam = None

    def change(self) -> dict[str, Any] | None:
        """What `learn` has done to the accuracy."""
        if self.before is None:
            return None
        before = self.before.to(self.process.device)
        self.model.to(self.process.device)
        same = before.by_statistics and self.model.encodes_as(before)
        return change(self.exam if same else self._exam_of(before), before, self.exam)

    def log(self, scalars: Mapping[str, float | None]) -> None:
        measured = {name: value for name, value in scalars.items() if value is not None}
        for logger in self.loggers:
            logger.log_metrics(measured, step=self.state.step)

    def log_scores(self) -> None:
        record, scalars = self.state.record, dict[str, float | None]()
        for name, matrices in record.readouts.items():
            for key, matrix in matrices.items():
                tag = key if name == record.readout else f"{name}_{key}"
                scalars |= {f"{tag}/task_{t + 1:02}": cell for t, cell in enumerate(matrix[-1])}
                scalars |= {f"{tag}/{k}": value for k, value in record.measures(key, name).items()}
        self.log(scalars)
        if isinstance(self.data, Stream):
            known, share = len(self.model.classes), record.acc("class_il")
            scores = "not measured" if share is None else f"{share:.1f}%"
            self.progress.say(f"After {self.data.passed:,} images of {known:,} classes: {scores}")
            return
        due = record.learnt <= 20 or record.learnt % 20 == 0 or record.learnt == len(record.tasks)
        for logger in self.loggers:
            if due and isinstance(logger, Board):  # a picture takes longer than a small task
                logger.log_matrices()
        both = (f"{title} {headline(record, key)}" for key, title in SETTINGS.items())
        if self.data.dataset != "folders":
            self.progress.say(f"After task {record.learnt}: {' | '.join(both)}")
        elif record.learnt < len(record.tasks):
            self.progress.say(f"After {self.data.noun} {record.learnt}. {accuracy(record)}")

    def end_lesson(self, *, more_to_do: bool) -> None:
        state, record = self.state, self.state.record
        state.phase, state.epoch = 0, 0
        record.finished = record.learnt == len(record.tasks)
        of_method = sum(tensor.numel() for tensor in self.method.state_dict().values())
        record.stored_numbers = of_method + self.readout_numbers()
        if self.process.rank == 0:
            self.save()
            if record.learnt:
                write_results(self.folder.results, record)
        if more_to_do:
            self.signals.after_save()

    def readout_numbers(self) -> int:
        """Count the numbers that the run's own read-out stores."""
        kept = [*self.readouts[0].state_dict().values()]
        if self.model.by_statistics and (statistics := self.model.statistics):
            kept += statistics.written().values()
        return sum(tensor.numel() for tensor in kept)

    def keep_task(self, lessons: int) -> None:
        """Write what the method is after this many lessons, if the run keeps its tasks."""
        if self.state.record.config["keep_tasks"] and self.process.rank == 0:
            whole = self.model.description.heads is None
            keep(kept_file(self.folder.tasks, lessons), self.method, whole=whole)

    def save(self, lightning: Mapping[str, Any] | None = None) -> None:
        self.state.record.seconds = round(time.monotonic() - self._began, 3)
        for logger in self.loggers:
            logger.save()
        write_checkpoint(self.folder.checkpoint, *self.model.stored(), self.state, lightning)

    def diverged(self, what: str, where: str) -> Stopped:
        checkpoint = self.folder.checkpoint
        kept = (
            f"The last good checkpoint is {checkpoint}."
            if checkpoint.exists()
            else "No epoch had finished, so there is no checkpoint."
        )
        return Stopped(
            f"Training diverged in {where}: {what} became NaN or infinite. {kept} "
            f"Try a lower {' or '.join(self._rates())}."
        )

    def _exam_of(self, model: Model) -> Exam:
        return Exam(model, self.data.scored, validation=bool(self.data.options.validation))

    def _rates(self) -> list[str]:
        """The learning rates' flags. A method's own `lr` takes the place of the optimiser's."""
        flags = [f"--{key}" for key, value in decisive(self.state.record.config).items() if value]
        own = [f for f in flags if f.startswith("--method.") and f.endswith((".lr", "_lr"))]
        return own if "--method.lr" in own else ["--optimizer.lr", *own]


def _digest(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())
