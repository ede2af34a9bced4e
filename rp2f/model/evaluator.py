"""Running a model on test and held-out images, also when their files are gone."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from rp2f.index.classes import labels_among
from rp2f.index.image_set import ImageSet
from rp2f.model.model import Model
from rp2f.readouts.series import ScoredImages

_MOST_WORSENED = 5


class Evaluator:
    """Evaluates a model on the given `images`, and on those whose features the model keeps.

    It encodes each image once, so it is valid only while the encoder stays as it is.
    """

    def __init__(self, model: Model, images: ImageSet, *, validation: bool) -> None:
        self.model, self.images, self.validation = model, images, validation
        self._remembered: list[tuple[Tensor, Tensor]] = []  # keys and features, as encoded so far

    def scorable(self, *, estimates: bool) -> tuple[Tensor, Tensor]:
        """Return the keys and labels to score. Drifted features count only with `estimates`."""
        given = self.images.select(self.model.classes)
        index, statistics = self.model.index, self.model.statistics
        usable = statistics is not None and (estimates or not statistics.drifted)
        if not (usable and self.model.predicts_by_statistics):
            return given.keys, given.labels
        gone = ~torch.isin(index.keys, given.keys)
        kept = index.take(index.kept & index.scorable(self.validation) & gone)
        return torch.cat([given.keys, kept.keys]), torch.cat([given.labels, kept.labels])

    def files_exist(self, keys: Tensor) -> Tensor:
        """Mark the images whose files were not found missing when they were encoded."""
        lost = self.images.lost(torch.arange(len(self.images)))
        return ~torch.isin(keys, self.images.keys[lost])

    def features(self, model: Model, keys: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield positions among the keys, with the features that `model` keeps or computes."""
        statistics, lookup = model.statistics, model.lookup(self.images)
        assert statistics
        has_statistics = self.model.predicts_by_statistics
        if model is self.model or (has_statistics and model.has_encoder_of(self.model)):
            lookup.remembered = self._remembered
        # A drifted feature is only an estimate, so encode its image again if that is at hand.
        usable = ~(statistics.drifted & torch.isin(statistics.keys, self.images.keys))
        return lookup.including(statistics.keys[usable], statistics.features[usable])(keys)

    def change_from(self, earlier: Model) -> dict[str, Any]:
        """Compare with the model before an update, on the images that neither may train on.

        docs/formats.md describes the result, under `change`.
        """
        model = self.model
        keys, labels = self.scorable(estimates=True)
        answers = self._predict(model, ScoredImages.of(keys, labels, model.index))
        exists = self.files_exist(keys)
        keys, labels, answers = keys[exists], labels[exists], answers[exists]

        # The earlier model is judged by its own labels, or a wrong relabelling would be a gain.
        recorded = earlier.index.labels_of(keys)
        by_name = labels_among(earlier.classes, model.classes)[labels]
        old_labels = recorded.where(recorded >= 0, by_name)
        unseen = (old_labels >= 0) & ~torch.isin(keys, earlier.index.keys[earlier.index.trainable])
        # The newer index says what is held out, as newly held-out images have near duplicates too.
        asked = ScoredImages.of(keys, old_labels, model.index).take(unseen)
        old_answers = torch.full_like(keys, -1)
        old_answers[unseen] = self._predict(earlier, asked)
        compared, before, after = old_answers >= 0, old_answers == old_labels, answers == labels

        worsened = []
        for label in _worsened(labels[compared], before[compared], after[compared]):
            of_class = compared & (labels == label)
            rival = model.classes[answers[of_class & before & ~after].mode().values]
            accuracies = _accuracies(of_class, before=before, after=after)
            worsened.append({"class": model.classes[label], **accuracies, "mostly_to": rival})
        drifted = model.statistics and model.statistics.drifted
        return {
            "all": _accuracies(torch.ones_like(after), after=after),
            "old": _accuracies(compared, before=before, after=after),
            "new": _accuracies(old_labels < 0, after=after),
            "lost": worsened,
            "estimated": int((~torch.isin(keys, self.images.keys)).sum()) if drifted else 0,
        }

    @torch.no_grad()
    def _predict(self, model: Model, images: ScoredImages) -> Tensor:
        """Return a model's label for each image, or -1 if it has neither pixels nor features."""
        answers = torch.full_like(images.keys, -1)
        if model.predicts_by_statistics:
            for rows, features in self.features(model, images.keys):
                logits = model.class_logits_for_scoring(
                    features.to(model.device), images.take(rows)
                )
                answers[rows] = logits.argmax(dim=1).cpu()
        else:
            lookup = model.lookup(self.images, lambda inputs: model.logits(inputs).class_il)
            for rows, logits in lookup(images.keys):
                answers[rows] = logits.argmax(dim=1)
        return answers


def _accuracies(chosen: Tensor, **correct: Tensor) -> dict[str, Any]:
    """Return the number of chosen images, and the percentage of them that each mask marks."""
    count = int(chosen.sum())
    shares = {k: 100 * int(v[chosen].sum()) / count if count else None for k, v in correct.items()}
    return {"images": count, **shares}


def _worsened(labels: Tensor, before: Tensor, after: Tensor) -> list[int]:
    """Return the classes whose accuracy fell most, given which images were and are correct."""
    lost = torch.bincount(labels, before.double() - after.double())
    lost *= lost > 1  # one image says nothing about its class
    order = (lost / labels.bincount().clamp(min=1)).argsort(descending=True, stable=True)
    return [label for label in order[:_MOST_WORSENED].tolist() if lost[label] > 0]
