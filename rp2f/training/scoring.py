"""One row of each read-out's accuracy matrices."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import SumMetric

from rp2f.data.batches import Batch
from rp2f.data.module import Process, TaskData
from rp2f.model.model import Model
from rp2f.networks.normalisation import batch_norms
from rp2f.results.record import SETTINGS, Record


class Scoring(LightningModule):
    """Asks a model, in float32, about this process's share of its tasks' images."""

    def __init__(
        self, model: Model, data: TaskData, process: Process, *, batch_statistics: bool = False
    ) -> None:
        """`batch_statistics` changes the model's own, so it is of no use afterwards."""
        super().__init__()
        self.model, self.data, self.process = model, data, process
        self.batch_statistics = batch_statistics

    def run(self, trainer: Trainer) -> None:
        trainer.test(self, self._batches(), verbose=False)

    def on_test_start(self) -> None:
        for layer in batch_norms(self.model).values():
            layer.train(self.batch_statistics)

    def test_step(self, step: tuple[int, Batch]) -> dict[str, Tensor]:
        """How many of the batch's images each read-out gets right, in each setting."""
        task, (images, labels, _) = step
        truths = {"task_il": labels, "class_il": labels + self.model.method.columns(task).start}
        with torch.autocast(self.device.type, enabled=False):
            found = {name: self.model.logits(images, task, name) for name in self.model.readouts}
        return {
            f"{name}/{key}": (getattr(logits, key).argmax(dim=1) == truths[key]).sum()
            for name, logits in found.items()
            for key in SETTINGS
        }

    def _batches(self) -> Iterator[tuple[int, Batch]]:
        for task in range(len(self.model.tasks)):
            yield from ((task, batch) for batch in self.data.scored_batches(task, self.process))


class AccuracyMatrices(Callback):
    """Adds a row to a record's matrices. torchmetrics adds up the counts of all processes."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Scoring)
        keys = ["images", *(f"{name}/{key}" for name in self.record.readouts for key in SETTINGS)]
        self.counts = [{key: _counter(pl_module) for key in keys} for _ in pl_module.model.tasks]

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: int
    ) -> None:
        task, (_images, labels, _rows) = batch
        for key, count in (outputs | {"images": len(labels)}).items():
            self.counts[task][key].update(count)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        tasks = [{key: int(each[key].compute()) for key in each} for each in self.counts]

        def row(key: str) -> list[float | None]:
            return [100 * each[key] / each["images"] if each["images"] else None for each in tasks]

        rows = {
            name: {key: row(f"{name}/{key}") for key in SETTINGS} for name in self.record.readouts
        }
        self.record.add_row(rows, [each["images"] for each in tasks])


def _counter(module: LightningModule) -> SumMetric:
    counter = SumMetric(nan_strategy="disable").to(module.device)
    counter.update(0)  # a process may get no images, and torchmetrics would warn
    return counter
