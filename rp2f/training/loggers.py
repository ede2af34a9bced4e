"""Loggers that write one run across all of its Trainers."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from rp2f.config.settings import result_settings
from rp2f.errors import RunError
from rp2f.results.plots import matrix_figure
from rp2f.results.record import EVALUATIONS
from rp2f.storage.schema import RunState


class RunTensorBoard(TensorBoardLogger):
    """Logs against a step that counts over the whole run, since each Trainer counts from 0.

    Points that an interrupted run wrote after its last checkpoint are purged.
    """

    def __init__(self, folder: Path, state: RunState) -> None:
        super().__init__(folder.parent, name="", version=folder.name, purge_step=state.step + 1)
        self.state = state
        self._report_thread, threading.excepthook = threading.excepthook, self._on_thread_error

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self._writing():
            super().log_metrics(metrics, self.state.step)

    @rank_zero_only
    def log_matrices(self) -> None:
        for key, title in EVALUATIONS.items():
            figure = matrix_figure(self.state.record.matrices[key], title)
            with self._writing():
                self.experiment.add_figure(f"{key}/matrix", figure, self.state.step, close=False)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Log nothing, since config.yaml holds the settings."""

    def save(self) -> None:
        if self._experiment is not None:
            with self._writing():
                self._experiment.flush()

    def finalize(self, status: str) -> None:
        """Stay open when a Trainer ends, since the next one logs here too."""

    def close(self) -> None:
        with suppress(OSError):  # all that counts was saved before the last checkpoint
            if self._experiment is not None:
                self._experiment.close()
        threading.excepthook = self._report_thread

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # Lightning wraps a failed write in a ValueError
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            raise RunError(
                f"Cannot write to {self.log_dir}: {cause.strerror}. "
                "The same command continues from the last finished epoch."
            ) from error

    def _on_thread_error(self, failure: threading.ExceptHookArgs) -> None:
        """Hide a failed write in TensorBoard's thread, since the next write reports it."""
        ours = type(failure.thread).__module__.startswith("tensorboard.")
        if not (ours and isinstance(failure.exc_value, OSError)):
            self._report_thread(failure)


class GlobalStepLogger(Logger):
    """Wraps a user's logger, to give it the settings once and a step over the whole run."""

    def __init__(self, logger: Logger, state: RunState) -> None:
        self.logger, self.state = logger, state
        logger.log_hyperparams(result_settings(state.record.config))

    def __getattr__(self, name: str) -> Any:
        """Pass on attributes such as `experiment`, which a user's callback may need."""
        return getattr(super().__getattribute__("logger"), name)

    name = property(lambda self: self.logger.name)
    version = property(lambda self: self.logger.version)
    log_dir = property(lambda self: self.logger.log_dir)
    save_dir = property(lambda self: self.logger.save_dir)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.logger.log_metrics(dict(metrics), self.state.step)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Log nothing, since a phase has no hyperparameters of its own."""

    def save(self) -> None:
        self.logger.save()
