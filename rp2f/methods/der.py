"""DER and DER++: Buzzega et al., "Dark Experience for General Continual Learning", NeurIPS 2020.

Departure: the paper's output layer has all classes from the start, and pushes the future ones down
like any wrong class. Ours grows with the tasks, so a stored image takes its lowest logit for those.
"""

from typing import Any

from torch.nn import functional as F

from rp2f.config.declaration import NonNegative
from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Losses
from rp2f.methods.parts.memory import Rehearsal


class DER(Rehearsal):
    """Replay old images against the logits that they had when they were stored."""

    temporary = ("_to_store",)

    def __init__(
        self, logit_weight: NonNegative = 0.3, label_weight: NonNegative = 0.0, **options: Any
    ) -> None:
        """
        Args:
            logit_weight: Alpha, the weight of the squared error to the stored logits.
            label_weight: Beta, the weight of a second draw's cross-entropy. Above 0 it is DER++.
        """
        super().__init__(**options)
        self.name = "derpp" if label_weight else "der"
        self.logit_weight, self.label_weight = logit_weight, label_weight

    def begin_task(self, lesson: Lesson) -> None:
        self.memory.allocate(lesson, width=self.columns(lesson.task).stop)

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        logits, labels = self(batch.images), self.labels(batch, lesson)
        self._to_store = labels, logits.detach()
        losses = {"cross_entropy": self.cross_entropy(logits, labels)}
        if self.memory.filled:
            images, _, stored = self.memory.draw(lesson)
            losses["logit_replay"] = self.logit_weight * F.mse_loss(self(images), stored)
            if self.label_weight:
                images, labels, _ = self.memory.draw(lesson)
                error = self.cross_entropy(self(images), labels)
                losses["label_replay"] = self.label_weight * error
        return losses

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        self.memory.add(lesson, batch.rows, *self._to_store)
