"""Predicting labels, with confidences and the option to reject unfamiliar images."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from rp2f.errors import InputError, require_range
from rp2f.index.image_index import Use
from rp2f.index.image_set import ImageSet
from rp2f.model.model import Model
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.precision import full_float32
from rp2f.readouts.gaussian_head import Familiarity

MAX_TOP_K = 1000


@dataclass(frozen=True)
class Prediction:
    """A class's name, the task that it belongs to (counted from 1), and its probability.

    With `top_k`, `others` are the next best. With `reject`, an unfamiliar image has no label.
    """

    label: str | None
    task: int
    confidence: float
    others: tuple["Prediction", ...] = ()
    familiarity: float | None = None


class Predictor(nn.Module):
    """Classifies among one `task`'s classes or all, and can `reject` a share of their images."""

    def __init__(self, model: Model, task: int | None, reject: float | None) -> None:
        super().__init__()
        self.model, self.task, self.choices = model, task, model.choices(task)
        self.familiarity: Familiarity | None = None
        self.caveats: list[str] = []  # warnings for the user
        if reject is not None:
            require_range("reject", reject, at_least=0, below=1)
            self._calibrate(reject)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return probabilities and, with `reject`, the familiarity of RGB images from 0 to 1."""
        model = self.model
        if self.familiarity is None:
            return (model(images, self.task),)
        features = model.fitted.features(model.method, model.normalised(images))
        logits = model.fitted_logits(features, self.task and self.task - 1).task_il
        return logits.softmax(dim=1), self.familiarity(features)

    @torch.no_grad()
    def classify(
        self, pixels: Iterator[np.ndarray], batch_size: int, top_k: int
    ) -> list[Prediction]:
        """Classify preprocessed uint8 [H, W, 3] images, reading one batch at a time."""
        require_range("batch_size", batch_size, at_least=1)
        require_range("top_k", top_k, at_least=1, at_most=MAX_TOP_K)
        answers: list[Prediction] = []
        while batch := list(islice(pixels, batch_size)):
            images = torch.from_numpy(np.stack(batch)).to(self.model.device).permute(0, 3, 1, 2)
            with eval_mode(self.model), full_float32():
                probabilities, *familiar = self(images / 255)
            if not probabilities.isfinite().all():
                raise InputError("The model answers NaN: its weights or statistics are damaged.")
            confidences, best = probabilities.sort(dim=1, descending=True, stable=True)
            ranked = map(self._ranked, best[:, :top_k].tolist(), confidences[:, :top_k].tolist())
            answers += map(self._judged, ranked, familiar[0].tolist()) if familiar else ranked
        return answers

    def _ranked(self, outputs: list[int], confidences: list[float]) -> Prediction:
        pairs = zip(outputs, confidences, strict=True)
        first, *others = (Prediction(*self.choices[i], confidence) for i, confidence in pairs)
        return replace(first, others=tuple(others))

    def _judged(self, answer: Prediction, familiarity: float) -> Prediction:
        """Add the familiarity to an answer, and remove the label of an unfamiliar image."""
        assert self.familiarity
        label = None if familiarity < self.familiarity.threshold else answer.label
        return replace(answer, label=label, familiarity=familiarity)

    def _calibrate(self, share: float) -> None:
        self.model.require_statistics("reject")
        self.model.registry.require_recorded("reject")
        head = self.model.fitted.gaussians
        assert head.statistics
        if not (count := len(head.get_buffer("familiarities"))):
            raise InputError("reject needs a class of at least two photos, to set its threshold.")
        self.familiarity = Familiarity(head, share)
        if 0 < share < 1 / (count + 1):
            self.caveats.append(
                f"The model has {count} photos to measure the share on, so it will reject about "
                f"{1 / (count + 1):.1%} of the known classes' images, and not {share:.1%}."
            )
        if (
            self.model.index.familiarity_rows().uses == Use.IN_WEIGHTS
        ).any() or head.statistics.drifted:
            self.caveats.append(
                "The encoder has trained on the photos that set the threshold, or has changed "
                "since, so the model may reject more of the known classes' images than you asked."
            )


def are_guesses(model: Model, images: ImageSet, tasks: list[str]) -> Tensor:
    """Mark the images whose label is the model's answer, among all classes or in their row's task.

    `tasks` is the column of a CSV file from `predict`, which may have run with `--task`.
    """
    guessed = torch.zeros(len(images), dtype=torch.bool)
    labels = [images.classes[label] for label in images.labels.tolist()]
    task_of = dict(model.choices(None))
    rows_by_task: dict[int | None, list[int]] = {None: [*range(len(images))]}
    for row, (label, cell) in enumerate(zip(labels, tasks, strict=True)):
        if len(model.tasks) > 1 and cell == str(task_of.get(label)):
            rows_by_task.setdefault(task_of[label], []).append(row)
    for task, rows in rows_by_task.items():
        pixels = (images[torch.tensor([row])][0].numpy() for row in rows)
        answers = Predictor(model, task, None).classify(pixels, batch_size=32, top_k=1)
        for row, answer in zip(rows, answers, strict=True):
            guessed[row] |= answer.label == labels[row]
    return guessed
