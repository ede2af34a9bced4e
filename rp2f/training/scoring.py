"""Scoring a model: the LightningModule that asks it, and the callbacks that note its answers."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torchmetrics import Metric

from rp2f.data.batches import Batch
from rp2f.data.module import TaskDataModule
from rp2f.model.evaluator import Evaluator
from rp2f.model.model import Model
from rp2f.networks.normalisation import batch_norms
from rp2f.networks.precision import full_float32
from rp2f.readouts.base import Logits
from rp2f.readouts.series import ScoredImages
from rp2f.results.metrics import Answer
from rp2f.results.record import EVALUATIONS, TOP5, Record

_KEYS = (*EVALUATIONS, TOP5)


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
        *,
        evaluator: Evaluator | None = None,
        batch_statistics: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.data = model, data
        self.evaluator, self.batch_statistics = evaluator, batch_statistics
        self.task_of_class = torch.tensor([task - 1 for _, task in model.choices(None)])
        self._scored = cache(self._scored_in)
        data.columns = data.scored_columns(len(model.tasks))

    def run(self, trainer: Trainer) -> None:
        with full_float32():
            batches = self._features(self.evaluator) if self.evaluator else self.data
            trainer.test(self, batches, verbose=False)

    def on_test_start(self) -> None:
        for layer in batch_norms(self.model).values():
            layer.train(self.batch_statistics)

    def test_step(self, step: tuple[int | None, Batch]) -> dict[str, Tensor]:
        """Return each image's column, and whether each read-out gets it right in each setting.

        A step has one column's images or, with None, features from any of the columns.
        """
        model, (column, (inputs, labels, rows)) = self.model, step
        scored = self._scored(column).take(rows.cpu())
        with torch.autocast(self.device.type, enabled=False):
            if column is None:
                tasks, truths = self.task_of_class.to(self.device), labels
                logits, columns = model.class_logits_for_scoring(inputs, scored), tasks[truths]
                found = [Logits(logits, logits.masked_fill(tasks != columns[:, None], -torch.inf))]
            else:
                task, columns = self.data.columns[column], torch.full_like(labels, column)
                truths, names = labels + model.metadata.first_label(task), model.metadata.readouts
                found = [model.scored_logits(inputs, scored, task, name) for name in names]
        right = [torch.ones_like(truths)]
        for class_il, task_il in found:
            best = class_il.topk(min(5, class_il.shape[1])).indices
            right += [task_il.argmax(dim=1) == labels, class_il.argmax(dim=1) == truths]
            right.append((best == truths[:, None]).any(dim=1))
        counts = torch.stack(right, dim=1)
        return {"columns": columns, "counts": counts, "logits": found[0].class_il, "truths": truths}

    def _features(self, evaluator: Evaluator) -> Iterator[tuple[None, Batch]]:
        keys, labels = evaluator.scorable(estimates=False)
        share = torch.arange(len(keys))[self.trainer.global_rank :: self.trainer.world_size]
        for found, features in evaluator.features(self.model, keys[share]):
            exist = evaluator.files_exist(keys[share[found]])
            if len(rows := share[found][exist]):
                yield None, Batch(features[exist], labels[rows], rows)

    def _scored_in(self, column: int | None) -> ScoredImages:
        if column is None:
            assert self.evaluator
            return ScoredImages.of(*self.evaluator.scorable(estimates=False), self.model.index)
        images = self.data.scored_set(column)
        labels = images.labels + self.model.metadata.first_label(self.data.columns[column])
        return ScoredImages.of(images.keys, labels, self.data.registry.index)


class AccuracyMatrices(Callback):
    """The only writer of accuracies: it adds a row to a record's matrices, for ACC and BWT."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Scoring)
        shape = (len(pl_module.data.columns), 1 + len(self.record.readouts) * len(_KEYS))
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
        (task, (_images, _labels, rows)), logits, truths = (
            batch,
            outputs["logits"],
            outputs["truths"],
        )
        confidences, best = logits.softmax(dim=1).max(dim=1)[0], logits.argmax(dim=1)
        ranks = ((logits >= logits.gather(1, truths[:, None])).sum(dim=1)).where(best != truths, 1)
        columns = (each.tolist() for each in (rows, truths, best, confidences, ranks))
        self.found += (Answer(task, *row) for row in zip(*columns, strict=True))
