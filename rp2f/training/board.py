"""One TensorBoard run across all of a run's Trainers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from rp2f.results.plots import matrix_figure
from rp2f.results.record import SETTINGS
from rp2f.training.state import RunState


class Board(TensorBoardLogger):
    """Writes at the run's own step, since each Trainer counts from 0.

    Points that an interrupted run wrote after its last checkpoint are purged.
    """

    def __init__(self, folder: Path, state: RunState) -> None:
        super().__init__(folder.parent, name="", version=folder.name, purge_step=state.step + 1)
        self.state = state

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        super().log_metrics(metrics, self.state.step)

    @rank_zero_only
    def log_matrices(self) -> None:
        for key, title in SETTINGS.items():
            figure = matrix_figure(self.state.record.matrices[key], title)
            self.experiment.add_figure(f"{key}/matrix", figure, self.state.step, close=False)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """config.yaml holds them."""

    def save(self) -> None:
        if self._experiment is not None:
            self._experiment.flush()

    def finalize(self, status: str) -> None:
        """A Trainer has finished, but the next one writes on."""

    def close(self) -> None:
        super().finalize("closed")
