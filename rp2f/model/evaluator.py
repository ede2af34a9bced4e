"""Asking a model about images that it has not learnt, even when their files are gone."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rp2f.index.classes import labels_among
from rp2f.index.image_index import positions
from rp2f.index.image_set import ImageSet
from rp2f.model.model import Model
from rp2f.readouts.series import ScoredImages

_MOST_LOSERS = 5


class Evaluator:
    """Knows the `images` at hand, and those whose features the model keeps.

    It encodes each image once, so it is valid only while the encoder stays as it is.
    """

    def __init__(self, model: Model, images: ImageSet, *, validation: bool) -> None:
        self.model, self.images, self.validation = model, images, validation
        self._remembered: list[tuple[Tensor, Tensor]] = []  # keys, and their features

    def scorable(self, *, estimates: bool) -> tuple[Tensor, Tensor]:
        """Return keys and labels. Features that have drifted with the encoder are `estimates`."""
        model, own = self.model, self.images.select(self.model.classes)
        index, statistics = model.index, model.statistics
        if not (model.predicts_by_statistics and statistics) or (
            statistics.drifted and not estimates
        ):
            return own.keys, own.labels
        gone = ~torch.isin(index.keys, own.keys)
        kept = index.take(index.kept & index.scorable(self.validation) & gone)
        return torch.cat([own.keys, kept.keys]), torch.cat([own.labels, kept.labels])

    def still_there(self, keys: Tensor) -> Tensor:
        """Mark the images whose files were not found missing when they were encoded."""
        lost = self.images.lost(torch.arange(len(self.images)))
        return ~torch.isin(keys, self.images.keys[lost])

    def features(self, model: Model, keys: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield positions among the keys, with the features that `model` has or makes of them."""
        statistics = model.statistics
        assert statistics
        usable = ~(statistics.drifted & torch.isin(statistics.keys, self.images.keys))
        lookup = model.lookup(self.images)
        if model is self.model or (
            self.model.predicts_by_statistics and model.has_encoder_of(self.model)
        ):
            lookup.remembered = self._remembered
        return lookup.including(statistics.keys[usable], statistics.features[usable])(keys)

    @torch.no_grad()
    def answers(self, model: Model, asked: ScoredImages) -> Tensor:
        """Return the label that a model gives each image, or -1 if it has no way to see it."""
        found = torch.full_like(asked.keys, -1)
        if model.predicts_by_statistics:
            for rows, features in self.features(model, asked.keys):
                logits = model.scored_features(features.to(model.device), asked.take(rows))
                found[rows] = logits.argmax(dim=1).cpu()
        else:
            for rows, logits in model.lookup(self.images, lambda x: model.logits(x).class_il)(
                asked.keys
            ):
                found[rows] = logits.argmax(dim=1)
        return found

    def change_from(self, earlier: Model) -> dict[str, Any]:
        """Compare with the model before an update, on the images that neither has learnt.

        docs/formats.md describes the result, under `change`.
        """
        model, (keys, labels) = self.model, self.scorable(estimates=True)
        answers = self.answers(model, ScoredImages.of(keys, labels, model.index))
        there = self.still_there(keys)
        keys, labels, answers = keys[there], labels[there], answers[there]
        # The earlier model is judged by its own labels, or a wrong relabelling would be a gain.
        was_label = earlier.index.labels_of(keys)
        was_label = was_label.where(
            was_label >= 0, labels_among(earlier.classes, model.classes)[labels]
        )
        is_old, right = was_label >= 0, answers == labels
        fair = is_old & ~torch.isin(keys, earlier.index.keys[earlier.index.learnt])
        asked = ScoredImages.of(keys, was_label, model.index).take(
            fair
        )  # new held-out photos have twins too
        was = torch.full_like(keys, -1).masked_scatter(fair, self.answers(earlier, asked))
        fair, was_right = was >= 0, was == was_label

        def scores(chosen: Tensor, **hits: Tensor) -> dict[str, Any]:
            count = int(chosen.sum())
            shares = {
                k: 100 * int(v[chosen].sum()) / count if count else None for k, v in hits.items()
            }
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
            "estimated": int((positions(keys, self.images.keys) < 0).sum()) if drifted else 0,
        }
