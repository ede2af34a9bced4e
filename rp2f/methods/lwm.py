"""LwM: Dhar et al., "Learning without Memorizing", CVPR 2019.

Departures: its distillation is LwF's, with one softmax for each task, and the attended class is the
student's best among all old heads. Grad-CAM is in closed form, so the backbone must end in average
pooling. The authors published no code; the defaults are FACIL's (Masana et al., 2022).
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import NonNegative
from rp2f.data.batches import Batch, Lesson
from rp2f.errors import InputError
from rp2f.methods.base import Losses
from rp2f.methods.lwf import LwF
from rp2f.networks import Backbone
from rp2f.networks.normalisation import eval_mode


class LwM(LwF):
    """LwF, and the network must also look at the same places as before."""

    name = "lwm"

    def __init__(self, attention_weight: NonNegative = 1.0, **options: Any) -> None:
        """
        Args:
            attention_weight: Gamma, the weight of the distance between attention maps.
        """
        super().__init__(**options)
        self.attention_weight = attention_weight

    @torch.no_grad()
    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        image = torch.rand(1, 3, *image_size, generator=torch.Generator())
        with eval_mode(self.extractor), final_maps(self.extractor) as maps:
            features = self.extractor(image)
        if not (maps and torch.allclose(maps[-1].mean(dim=(2, 3)), features, 1e-3, 1e-5)):
            raise InputError("lwm needs a backbone that ends in average pooling, such as a ResNet.")

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        if not lesson.task:
            return super().losses(batch, lesson)
        with final_maps(self.extractor) as maps:
            logits = self(batch.images)
        with final_maps(self.extractor) as old_maps:
            old = self.teacher(self.extractor, batch.images)
        best = logits[:, : old.shape[1]].argmax(dim=1)
        weights = torch.cat([self.heads[task].weight for task in range(lesson.task)])
        now = attention(maps[-1], weights[best])
        before = attention(old_maps[-1], self.teacher.classifier.read()["weight"][best])
        distance = (now - before).abs().sum(dim=1).mean()
        losses = self.distil(logits, old, batch.labels, lesson.task)
        return losses | {"attention": self.attention_weight * distance}


def attention(maps: Tensor, weights: Tensor) -> Tensor:
    """Return unit-length Grad-CAM [N, H x W] for the classes with these head weights [N, C]."""
    heat = (weights[:, :, None] * maps.flatten(2).float()).sum(dim=1).relu()
    return F.normalize(heat, dim=1, eps=1e-8)


@contextmanager
def final_maps(extractor: Backbone) -> Iterator[list[Tensor]]:
    """Yield a list that, after a pass, holds the maps [N, features, H, W] that were pooled."""
    maps: list[Tensor] = []

    def record(layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.dim() == 4:
            pooled = maps and output[0, 0].numel() == 1 < maps[-1][0, 0].numel()
            if output.shape[1] == extractor.features and not pooled:
                maps[:] = [output]

    with ExitStack() as hooks:
        for layer in extractor.modules():
            hooks.enter_context(layer.register_forward_hook(record))
        yield maps
