"""One row of each read-out's accuracy matrices."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from rp2f.data.batches import Batch
from rp2f.data.module import Process, TaskData
from rp2f.model.exam import among_best
from rp2f.model.model import Model
from rp2f.networks.normalisation import batch_norms
from rp2f.networks.precision import full_float32
from rp2f.readouts.series import Asked
from rp2f.results.answers import Answer
from rp2f.results.record import SETTINGS, TOP5, Record

_KEYS = (*SETTINGS, TOP5)


class Scoring(LightningModule):
    """Asks a model, in float32, about this process's share of its tasks' images."""

    def __init__(
        self, model: Model, data: TaskData, process: Process, *, batch_statistics: bool = False
    ) -> None:
        """`batch_statistics` changes the model's own, so it is of no use afterwards."""
        super().__init__()
        self.model, self.data, self.process = model, data, process
        self.batch_statistics = batch_statistics
        self.columns = data.to_score(len(model.tasks))
        self._photos = cache(self._photos_of)

    def run(self, trainer: Trainer) -> None:
        with full_float32():
            trainer.test(self, self._batches(), verbose=False)

    def on_test_start(self) -> None:
        for layer in batch_norms(self.model).values():
            layer.train(self.batch_statistics)

    def test_step(self, step: tuple[int, Batch]) -> dict[str, Tensor]:
        """How many of the batch's images each read-out gets right, in each setting."""
        column, (images, labels, rows) = step
        task, photos = self.columns[column], self._photos(column).take(rows.cpu())
        truths = {"task_il": labels, "class_il": labels + self.model.description.first_label(task)}
        with torch.autocast(self.device.type, enabled=False):
            found = {
                name: self.model.scored_logits(images, photos, task, name)
                for name in self.model.description.readouts
            }
        right = {
            f"{name}/{key}": (getattr(logits, key).argmax(dim=1) == truths[key]).sum()
            for name, logits in found.items()
            for key in SETTINGS
        }
        for name, logits in found.items():
            right[f"{name}/{TOP5}"] = among_best(logits.class_il, truths["class_il"], 5).sum()
        return right | {"logits": next(iter(found.values())).class_il}

    def _photos_of(self, column: int) -> Asked:
        images = self.data.scored_set(column)
        labels = images.labels + self.model.description.first_label(self.columns[column])
        return Asked.of(images.keys, labels, self.data.catalogue.ledger)

    def _batches(self) -> Iterator[tuple[int, Batch]]:
        for column in range(len(self.columns)):
            yield from ((column, each) for each in self.data.scored_batches(column, self.process))


class AccuracyMatrices(Callback):
    """Adds a row to a record's matrices. torchmetrics adds up the counts of all processes."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Scoring)
        self.keys = [f"{name}/{key}" for name in self.record.readouts for key in _KEYS]
        shape = (len(pl_module.columns), 1 + len(self.keys))
        self.counts = _Counts(shape).to(pl_module.device)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: int
    ) -> None:
        task, (_images, labels, _rows) = batch
        right = (outputs[key] for key in self.keys)
        self.counts.update(task, torch.stack([labels.new_tensor(len(labels)), *right]))

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        images, *right = self.counts.compute().T.tolist()
        shares = {
            key: [
                100 * count / total if total else None
                for count, total in zip(own, images, strict=True)
            ]
            for key, own in zip(self.keys, right, strict=True)
        }
        rows = {
            name: {key: shares[f"{name}/{key}"] for key in _KEYS} for name in self.record.readouts
        }
        self.record.add_row(rows, images)


class _Counts(Metric):
    """A row of sums for each task."""

    sums: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(shape, dtype=torch.long), dist_reduce_fx="sum")
        self.update(0, 0)  # a process may get no images, and torchmetrics would warn

    def update(self, task: int, counts: Tensor | int) -> None:
        self.sums[task] += counts

    def compute(self) -> Tensor:
        return self.sums


class Answers(Callback):
    """Collects what the model's own read-out says of each image, among all classes."""

    def __init__(self) -> None:
        self.found: list[Answer] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: int
    ) -> None:
        assert isinstance(pl_module, Scoring)
        (task, (_images, labels, rows)), logits = batch, outputs["logits"]
        truths = labels + pl_module.model.description.first_label(task)
        confidences, best = logits.softmax(dim=1).max(dim=1)[0], logits.argmax(dim=1)
        ranks = ((logits >= logits.gather(1, truths[:, None])).sum(dim=1)).where(best != truths, 1)
        columns = (each.tolist() for each in (rows, truths, best, confidences, ranks))
        self.found += (Answer(task, *row) for row in zip(*columns, strict=True))
