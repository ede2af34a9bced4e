"""SI: Zenke et al., "Continual Learning Through Synaptic Intelligence", ICML 2017.

Departures: only the extractor is penalised, and importance is never negative, which would reward
drift. Gradients are clipped as in Mammoth (Boschini et al., 2022), whose defaults these are.
"""

import torch

from rp2f.config.declaration import NonNegative, Positive
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import quadratic_penalty
from rp2f.methods.base import Losses, Method, Training
from rp2f.networks import TensorStore


class SI(Method):
    """A weight is as important as its movement lowered the loss."""

    name = "si"
    temporary = ("_step",)
    revision = 2
    adds_gradients = True
    scenarios = ("classes", "domains")

    def __init__(
        self, weight: NonNegative = 0.5, damping: Positive = 1.0, clip: Positive | None = 1.0
    ) -> None:
        """
        Args:
            weight: The penalty's lambda.
            damping: Xi, which is added to a weight's squared movement.
            clip: A bound on each element of the extractor's gradient.
        """
        super().__init__()
        self.weight, self.damping, self.clip = weight, damping, clip
        self.importance = TensorStore()
        self.anchor = TensorStore()  # both are empty between tasks
        self.credit = TensorStore()

    def begin_task(self, lesson: Lesson) -> None:
        self.anchor.write(dict(self.extractor.named_parameters()))
        self.credit.write({name: torch.zeros_like(w) for name, w in self.anchor.read().items()})

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        losses = super().losses(batch, lesson)
        if importance := self.importance.read():
            with torch.no_grad():  # `before_step` adds its gradient
                weights = dict(self.extractor.named_parameters())
                penalty = quadratic_penalty(weights, self.anchor.read(), importance)
            losses["penalty"] = self.weight * penalty
        return losses

    @torch.no_grad()
    def before_step(self, phase: Training) -> None:
        anchor, importance = self.anchor.read(), self.importance.read()
        self._step = {}
        for name, weight in self.extractor.named_parameters():
            if weight.grad is not None:
                # float16 skips a step whose gradient overflowed
                self._step[name] = weight, weight.clone(), weight.grad.nan_to_num(0, 0, 0)
                if importance:
                    weight.grad += 2 * self.weight * importance[name] * (weight - anchor[name])
                if self.clip:
                    weight.grad.clamp_(-self.clip, self.clip)

    @torch.no_grad()
    def after_step(self, phase: Training, batch: Batch) -> None:
        credit = self.credit.read()
        for name, (after, before, gradient) in self._step.items():
            credit[name] -= gradient * (after - before)

    def end_task(self, lesson: Lesson) -> None:
        anchor, credit = self.anchor.read(), self.credit.read()
        moved = {name: w.detach() - anchor[name] for name, w in self.extractor.named_parameters()}
        earned = {name: credit[name] / (moved[name].square() + self.damping) for name in moved}
        self.importance.accumulate(earned)
        for importance in self.importance.read().values():
            importance.clamp_(min=0)
        self.anchor.write({})
        self.credit.write({})
