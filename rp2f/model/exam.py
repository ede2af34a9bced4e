"""Asking a model about the photos that it has not learnt, even when their folders are gone."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rp2f.data.catalogue import labels_among
from rp2f.data.images import ImageSet
from rp2f.data.ledger import positions
from rp2f.model.model import Model
from rp2f.readouts.series import Asked
from rp2f.results.record import SETTINGS, TOP5
from rp2f.results.scores import Row

_MOST_LOSERS = 5


class Exam:
    """The `images` at hand, and those whose features the model keeps.

    It encodes each once, so it lasts only while the encoder stays as it is.
    """

    def __init__(self, model: Model, images: ImageSet, *, validation: bool) -> None:
        self.model, self.images, self.validation = model, images, validation
        plain = None if model.by_statistics else lambda inputs: model.logits(inputs).class_il
        self.supply = model.supply(images, plain)

    def rows(self) -> tuple[dict[str, Row], list[int]]:
        """A row of each accuracy matrix, and each task's number of photos."""
        tasks = torch.repeat_interleave(torch.tensor([len(task) for task in self.model.tasks]))
        keys, labels = self.questions(estimates=False)
        right = {key: torch.zeros_like(labels) for key in (*SETTINGS, TOP5)}
        for rows, logits in self.logits(self.model, Asked.of(keys, labels, self.model.ledger)):
            told = logits.masked_fill(tasks != tasks[labels[rows], None], -torch.inf)
            for key, own in (("task_il", told), ("class_il", logits)):
                right[key][rows] = (own.argmax(dim=1) == labels[rows]).long()
            right[TOP5][rows] = among_best(logits, labels[rows], 5).long()
        there = self.still_there(keys)

        def by_task(values: Tensor) -> list[int]:
            totals = torch.zeros(len(self.model.tasks), dtype=torch.long)
            return totals.index_add(0, tasks[labels], values * there).tolist()

        counts = by_task(torch.ones_like(labels))
        pairs = {key: zip(by_task(own), counts, strict=True) for key, own in right.items()}
        return {k: [100 * r / n if n else None for r, n in own] for k, own in pairs.items()}, counts

    def questions(self, *, estimates: bool) -> tuple[Tensor, Tensor]:
        """Keys and labels. Features that have drifted with the encoder are only `estimates`."""
        model, own = self.model, self.images.select(self.model.classes)
        ledger, statistics = model.ledger, model.statistics
        if not (model.by_statistics and statistics) or (statistics.drifted and not estimates):
            return own.keys, own.labels
        gone = ~torch.isin(ledger.keys, own.keys)
        kept = ledger.take(ledger.kept & ledger.scorable(self.validation) & gone)
        return torch.cat([own.keys, kept.keys]), torch.cat([own.labels, kept.labels])

    def still_there(self, keys: Tensor) -> Tensor:
        """Once they have been asked: which photos' files were not lost."""
        lost = self.images.lost(torch.arange(len(self.images)))
        return ~torch.isin(keys, self.images.keys[lost])

    @torch.no_grad()
    def logits(self, model: Model, photos: Asked) -> Iterator[tuple[Tensor, Tensor]]:
        """Of this exam's model, or of another with the same encoder."""
        supply, statistics, keys = self.supply, model.statistics, photos.keys
        if not (model.by_statistics and statistics):
            yield from supply(keys)
            return
        usable = ~(statistics.drifted & torch.isin(statistics.keys, self.images.keys))
        supply = supply.including(statistics.keys[usable], statistics.features[usable])
        for rows, features in supply(keys, remember=True):
            yield rows, model.scored_features(features.to(model.device), photos.take(rows)).cpu()
        self.supply.known = supply.known[1:]

    def answers(self, model: Model, photos: Asked) -> Tensor:
        """The label that a model gives each photo, or -1 if it has no way to see it."""
        found = torch.full_like(photos.keys, -1)
        for rows, logits in self.logits(model, photos):
            found[rows] = logits.argmax(dim=1)
        return found


def among_best(logits: Tensor, labels: Tensor, count: int) -> Tensor:
    return (logits.topk(min(count, logits.shape[1])).indices == labels[:, None]).any(dim=1)


def change(before: Exam, earlier: Model, after: Exam) -> dict[str, Any]:
    """What an update did, on the photos that neither model has learnt. See docs/formats.md."""
    model, (keys, labels) = after.model, after.questions(estimates=True)
    answers = after.answers(model, Asked.of(keys, labels, model.ledger))
    there = after.still_there(keys)
    keys, labels, answers = keys[there], labels[there], answers[there]
    # The earlier model is judged by the label that it had, or a wrong relabelling would be a gain.
    was_label = earlier.ledger.labels_of(keys)
    was_label = was_label.where(
        was_label >= 0, labels_among(earlier.classes, model.classes)[labels]
    )
    is_old, right = was_label >= 0, answers == labels
    fair = is_old & ~torch.isin(keys, earlier.ledger.keys[earlier.ledger.learnt])
    asked = Asked.of(keys, was_label, model.ledger).take(fair)  # new held-out photos have twins too
    was = torch.full_like(keys, -1).masked_scatter(fair, before.answers(earlier, asked))
    fair, was_right = was >= 0, was == was_label

    def scores(chosen: Tensor, **hits: Tensor) -> dict[str, Any]:
        count = int(chosen.sum())
        shares = {k: 100 * int(v[chosen].sum()) / count if count else None for k, v in hits.items()}
        return {"images": count, **shares}

    def loser(label: int) -> dict[str, Any]:
        own = fair & (labels == label)
        taker = model.classes[answers[own & was_right & ~right].mode().values]
        both = scores(own, before=was_right, after=right)
        return {"class": model.classes[label], **both, "mostly_to": taker}

    counts = torch.bincount(labels[fair], minlength=len(model.classes))
    lost = torch.bincount(
        labels[fair], was_right[fair].double() - right[fair].double(), len(counts)
    )
    lost *= lost > 1  # one photo says nothing about its class
    worst = (lost / counts.clamp(min=1)).argsort(descending=True, stable=True)[:_MOST_LOSERS]
    drifted = model.statistics and model.statistics.drifted
    return {
        "all": scores(torch.ones_like(right), after=right),
        "old": scores(fair, before=was_right, after=right),
        "new": scores(~is_old, after=right),
        "lost": [loser(label) for label in worst.tolist() if lost[label] > 0],
        "estimated": int((positions(keys, after.images.keys) < 0).sum()) if drifted else 0,
    }
