"""Online EWC: Schwarz et al., "Progress & Compress", ICML 2018.

Departures: only the extractor is penalised, and each image's squared gradient is weighted by the
true label's probability, as in Mammoth (Boschini et al., 2022), whose defaults these are.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.declaration import NonNegative, Probability
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.curvature import Weights, fisher
from rp2f.maths.losses import quadratic_penalty
from rp2f.methods.base import Losses, Method, Training
from rp2f.methods.parts.implicit import step_implicitly
from rp2f.networks import TensorStore
from rp2f.networks.normalisation import eval_mode


class OnlineEWC(Method):
    """Penalise the weights' change by a running sum of the tasks' Fisher information."""

    name = "oewc"
    scenarios = ("classes", "domains")

    def __init__(
        self, weight: NonNegative = 10.0, decay: Probability = 1.0, implicit: bool = False
    ) -> None:
        """
        Args:
            weight: The penalty's lambda.
            decay: Gamma, which multiplies the earlier tasks' importance after each task.
            implicit: Use the penalty's gradient at each step's end point. The minimum is the same,
                and SGD is stable for any lambda. False is as published.
        """
        super().__init__()
        self.weight, self.decay, self.implicit = weight, decay, implicit
        self.importance = TensorStore()
        self.anchor = TensorStore()  # empty between tasks

    def begin_task(self, lesson: Lesson) -> None:
        self.anchor.write(dict(self.extractor.named_parameters()))

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        losses = super().losses(batch, lesson)
        if lesson.earlier:
            weights = dict(self.extractor.named_parameters())
            penalty = quadratic_penalty(weights, self.anchor.read(), self.importance.read())
            losses["penalty"] = self.weight * penalty
        return losses

    def before_step(self, phase: Training) -> None:
        if self.implicit and phase.lesson.earlier:
            step_implicitly(self.extractor, self.importance.read(), phase.rate * self.weight)

    @torch.no_grad()
    def end_task(self, lesson: Lesson) -> None:
        def loss(weights: Weights, image: Tensor, label: Tensor) -> Tensor:
            logits = self.heads[lesson.task](self.extractor.forward_with(weights, image))
            nll = F.cross_entropy(logits, label)
            return nll * (-nll.detach() / 2).exp()  # the square makes this factor p

        weights = {name: weight.detach() for name, weight in self.extractor.named_parameters()}
        images = lesson.plain(torch.arange(len(lesson.labels)))
        batches = zip(images, lesson.labels.split(lesson.batch_size), strict=True)
        for importance in self.importance.read().values():
            importance *= self.decay
        with eval_mode(self.extractor):
            self.importance.accumulate(fisher(loss, weights, batches))
        self.anchor.write({})
