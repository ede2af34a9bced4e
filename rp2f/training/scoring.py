"""Scoring a model: the LightningModule that asks it, and the callbacks that note its answers."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from rp2f.data.batches import Batch
from rp2f.data.module import Process, TaskDataModule
from rp2f.model.evaluator import Evaluator
from rp2f.model.model import Model
from rp2f.networks.normalisation import batch_norms
from rp2f.networks.precision import full_float32
from rp2f.readouts.base import Logits
from rp2f.readouts.series import ScoredImages
from rp2f.results.metrics import Answer
from rp2f.results.record import SETTINGS, TOP5, Record

_KEYS = (*SETTINGS, TOP5)


class Scoring(LightningModule):
    """Asks a model, in float32, about this process's share of the scored images.

    Args:
        evaluator: Gives features in place of images, also of images whose files are gone. The
            model must then answer from its class statistics alone.
        batch_statistics: Normalise each batch by itself. That spoils the model's own statistics.
    """

    def __init__(
        self,
        model: Model,
        data: TaskDataModule,
        process: Process,
        *,
        evaluator: Evaluator | None = None,
        batch_statistics: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.data, self.process = model, data, process
        self.evaluator, self.batch_statistics = evaluator, batch_statistics
        self.columns = data.to_score(len(model.tasks))  # the task of each column of the matrices
        self.task_of_class = torch.tensor([task - 1 for _, task in model.choices(None)])

    def run(self, trainer: Trainer) -> None:
        with full_float32():
            trainer.test(self, self._batches(), verbose=False)

    def on_test_start(self) -> None:
        for layer in batch_norms(self.model).values():
            layer.train(self.batch_statistics)

    def test_step(self, step: tuple[int | None, Batch, ScoredImages]) -> dict[str, Tensor]:
        """Return each image's column, and whether each read-out gets it right in each setting."""
        model, (column, (inputs, truths, _), asked) = self.model, step
        tasks, asked = self.task_of_class.to(self.device), ScoredImages(*map(Tensor.cpu, asked))
        with torch.autocast(self.device.type, enabled=False):
            if column is None:
                logits, columns, first = model.scored_features(inputs, asked), tasks[truths], 0
                found = [Logits(logits, logits.masked_fill(tasks != columns[:, None], -torch.inf))]
            else:
                task, columns = self.columns[column], torch.full_like(truths, column)
                found = [
                    model.scored_logits(inputs, asked, task, name)
                    for name in model.metadata.readouts
                ]
                first = model.metadata.first_label(task)
        right = [torch.ones_like(truths)]
        for class_il, task_il in found:
            best = class_il.topk(min(5, class_il.shape[1])).indices
            right += [task_il.argmax(dim=1) == truths - first, class_il.argmax(dim=1) == truths]
            right.append((best == truths[:, None]).any(dim=1))
        return {"columns": columns, "counts": torch.stack(right, 1), "logits": found[0].class_il}

    def _batches(self) -> Iterator[tuple[int | None, Batch, ScoredImages]]:
        """Yield batches of one column's images, or with None, of features from any column."""
        if evaluator := self.evaluator:
            share = slice(self.process.rank, None, self.process.processes)
            keys, labels = (each[share] for each in evaluator.scorable(estimates=False))
            asked = ScoredImages.of(keys, labels, self.model.index)
            for rows, features in evaluator.features(self.model, keys):
                there = evaluator.still_there(keys[rows])
                if len(rows := rows[there]):
                    yield None, Batch(features[there], labels[rows], rows), asked.take(rows)
            return
        for column, task in enumerate(self.columns):
            images, first = self.data.scored_set(column), self.model.metadata.first_label(task)
            asked = ScoredImages.of(images.keys, images.labels + first, self.data.registry.index)
            for inputs, labels, rows in self.data.scored_batches(column, self.process):
                yield column, Batch(inputs, labels + first, rows), asked.take(rows)


class AccuracyMatrices(Callback):
    """The only writer of accuracies: it adds a row to a record's matrices, for ACC and BWT."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Scoring)
        shape = (len(pl_module.columns), 1 + len(self.record.readouts) * len(_KEYS))
        self.counts = _Counts(shape).to(pl_module.device)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self.counts.update(outputs["columns"], outputs["counts"])

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        images, *right = self.counts.compute().T.tolist()
        shares = (
            [100 * r / n if n else None for r, n in zip(own, images, strict=True)] for own in right
        )
        rows = {name: {key: next(shares) for key in _KEYS} for name in self.record.readouts}
        self.record.add_row(rows, images)


class _Counts(Metric):
    """A row of sums for each column of the matrices, which torchmetrics adds over all processes."""

    sums: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.add_state("sums", torch.zeros(shape, dtype=torch.long), dist_reduce_fx="sum")
        self.update(self.sums[:0, 0], self.sums[:0].clone())  # or one without images would warn

    def update(self, columns: Tensor, counts: Tensor) -> None:
        self.sums = self.sums.index_add(0, columns, counts)

    def compute(self) -> Tensor:
        return self.sums


class Answers(Callback):
    """Collects what the model's own read-out says of each image, among all classes."""

    def __init__(self) -> None:
        self.found: list[Answer] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: int
    ) -> None:
        (task, (_images, truths, rows), _asked), logits = batch, outputs["logits"]
        confidences, best = logits.softmax(dim=1).max(dim=1)[0], logits.argmax(dim=1)
        ranks = ((logits >= logits.gather(1, truths[:, None])).sum(dim=1)).where(best != truths, 1)
        columns = (each.tolist() for each in (rows, truths, best, confidences, ranks))
        self.found += (Answer(task, *row) for row in zip(*columns, strict=True))
