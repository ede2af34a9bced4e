"""LwF: Li and Hoiem, "Learning without Forgetting", ECCV 2016, with one softmax for each task.

Departures: the new head has no warm-up, and the teacher sees each augmented batch instead of
answering once for each image. The defaults are Avalanche's (Lomonaco et al., 2021).
"""

import torch
from torch import Tensor

from rp2f.config.declaration import NonNegative, Positive
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import divergence
from rp2f.methods.base import Losses
from rp2f.methods.parts.teacher import Distilling


class LwF(Distilling):
    """Each old head must answer on the new images as it did before this task."""

    name = "lwf"

    def __init__(self, weight: NonNegative = 1.0, temperature: Positive = 2.0) -> None:
        """
        Args:
            weight: Alpha, the weight of each old head's divergence.
            temperature: Softens both networks' logits.
        """
        super().__init__()
        self.weight, self.temperature = weight, temperature

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        if not lesson.task:
            return super().losses(batch, lesson)
        logits = self(batch.images)
        old = self.teacher(self.extractor, batch.images)
        return self.distil(logits, old, batch.labels, lesson.task)

    def distil(self, logits: Tensor, old: Tensor, labels: Tensor, task: int) -> Losses:
        *earlier, new = map(self.columns, range(task + 1))
        old, soft = old / self.temperature, logits / self.temperature
        each = [divergence(old[:, head], soft[:, head]) for head in earlier]
        return {
            "cross_entropy": self.cross_entropy(logits[:, new], labels),
            "distillation": self.weight * torch.stack(each).sum(),
        }
