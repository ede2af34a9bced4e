"""SimpleCIL: Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", 2024."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.data.batches import Lesson
from rp2f.data.features import Features
from rp2f.methods.frozen import Frozen


class SimpleCIL(Frozen):
    """Choose the class whose mean feature has the largest cosine."""

    name = "simplecil"
    revision = 1
    usual_readout = "native"

    @torch.no_grad()
    def end_task(self, lesson: Lesson) -> None:
        every = Features(self.extractor, lesson, torch.arange(len(lesson.labels)))
        sums = F.one_hot(every.labels).T.double() @ every.extracted()
        self.heads[lesson.task].weight.copy_(F.normalize(sums))
        self.heads[lesson.task].bias.zero_()

    def forward(self, images: Tensor) -> Tensor:
        return self.heads(self.extractor.forward_with({}, images, unit_length=True))
