"""RP2F on a pretrained backbone, where the learner is the fused network plus low-rank adapters."""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor

from rp2f.config.declaration import IMMUTABLE, Count, NonNegative, Positive, Range
from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Lesson
from rp2f.methods.parts.adapting import Adapting
from rp2f.networks import Backbone

_MIN_PER_CLASS = 10  # images, on average


class FusedAdapters(Adapting):
    """Train adapters on the new task alone, then fuse them into the weights by importance."""

    name = "rp2f-adapters"
    usual_readout = "fitted"
    scenarios = EVERY_SCENARIO
    importance: Tensor  # the classes trained on so far: one number for all weights

    def __init__(
        self,
        rank: Annotated[int, Range(1, 256), IMMUTABLE] = 16,
        lr: Positive = 1e-3,
        start_importance: Annotated[NonNegative, IMMUTABLE] = 4.0,
        least_images: Count = 100,
    ) -> None:
        """
        Args:
            rank: The rank of each layer's adapter.
            lr: Adam's rate.
            start_importance: How many classes the pretrained weights count as.
            least_images: A task with fewer images, or under ten per class, trains no adapters.
        """
        super().__init__(rank, lr)
        self.start_importance, self.least_images = start_importance, least_images

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.register_buffer("importance", torch.zeros(()))

    def should_adapt(self, task: int, counts: Sequence[int]) -> bool:
        return sum(counts) >= max(self.least_images, _MIN_PER_CLASS * len(counts))

    def end_task(self, lesson: Lesson) -> None:
        """Take RP2F's steps 2 and 3. Step 1 trained the adapters, and the read-out does step 4."""
        if self.trains_extractor(lesson.earlier, lesson.counts):
            self.importance += len(lesson.counts)  # step 2
        if self.adapts(lesson):
            share = len(lesson.counts) / (self.start_importance + self.importance.item())
            self.adapters.fold_into(self.layers(), share)  # step 3 (Eq. 11)
