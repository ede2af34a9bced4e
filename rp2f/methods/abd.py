"""ABD: Smith et al., "Always Be Dreaming", ICCV 2021.

Departures: the generator trains when the next task begins, for a share of a task's steps (the
authors' 10,000 are about one task's), on the protocol's batches and schedule. Its images get the
new task's channel means and deviations, since a protocol need not standardise them.
"""

import math
from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import gaussian_blur

from rp2f.config.declaration import IMMUTABLE, NonNegative, Positive, Range
from rp2f.data.batches import Batch, Lesson
from rp2f.errors import InputError
from rp2f.methods.base import Losses, OptimizerFactory, Phase
from rp2f.methods.parts.teacher import Distilling
from rp2f.networks import Backbone
from rp2f.networks.convolutions import observe_inputs
from rp2f.networks.normalisation import eval_mode

_NOISE = 1000
_MOMENTS = ("running_mean", "running_var")


class Generator(nn.Module):
    """Upsamples an 8x8 map up to three times, to images with a given channel mean and deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: tuple[int, int], width: int) -> None:
        super().__init__()
        self.size = size
        stages = min(3, max(2, math.ceil(math.log2(max(size) / 8))))
        start = (width, *(min(8, math.ceil(side / 2**stages)) for side in size))
        self.layers = nn.Sequential(
            nn.Linear(_NOISE, math.prod(start)), nn.Unflatten(1, start), nn.BatchNorm2d(width)
        )
        for outputs in [width] * (stages - 1) + [width // 2]:
            self.layers += nn.Sequential(
                nn.Upsample(scale_factor=2),
                nn.Conv2d(width, outputs, 3, padding=1),
                nn.BatchNorm2d(outputs, eps=0.8),
                nn.LeakyReLU(0.2, inplace=True),
            )
        self.layers += nn.Sequential(
            nn.Conv2d(width // 2, 3, 3, padding=1), nn.Tanh(), nn.BatchNorm2d(3, affine=False)
        )
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("std", torch.ones(3, 1, 1))

    def match_moments(self, images: Tensor) -> None:
        std, mean = torch.std_mean(images, dim=(0, 2, 3))
        self.mean.copy_(mean.view(3, 1, 1))
        self.std.copy_(std.view(3, 1, 1))

    def forward(self, count: int) -> Tensor:
        images = self.layers(torch.randn(count, _NOISE, device=self.mean.device)).float()
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        return (self.mean + self.std * images).contiguous(memory_format=torch.channels_last)


class ABD(Distilling):
    """Invert the previous model into a generator, and replay its images."""

    name = "abd"
    generates_images = True
    revision = 2
    cannot_distribute = "its generator's losses are statistics of the whole batch"

    def __init__(
        self,
        weight: NonNegative = 0.1,
        generator_share: Annotated[float, Range(above=0, at_most=1000)] = 1.0,
        generator_lr: Positive = 1e-3,
        generator_width: Annotated[int | None, Range(2, 1024), IMMUTABLE] = None,
    ) -> None:
        """
        Args:
            weight: The weight of the features' drift, as the previous heads see it.
            generator_share: The generator's epochs before each task, as a share of a task's.
            generator_lr: Adam's rate for the generator.
            generator_width: Its channels. Null is a quarter of the backbone's features, at most the
                authors' 128.
        """
        super().__init__()
        self.weight, self.generator_width = weight, generator_width
        self.generator_share, self.generator_lr = generator_share, generator_lr

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        layers = backbone.named_modules()  # frozen BatchNorm layers count too
        self.norms = {n: m for n, m in layers if getattr(m, "running_mean", None) is not None}
        if not self.norms:
            raise InputError("abd inverts BatchNorm statistics, and this backbone has none.")

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        if len(self.heads) == 2:
            width = self.generator_width or min(128, max(2, self.extractor.features // 4))
            self.generator = Generator(self.image_size, width)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        phases = super().phases(lesson, factory)
        if not lesson.task:
            return phases
        inversion = Phase(
            *(self, lesson, replace(factory, kind=None).adam(self.generator_lr)),
            losses=lambda batch: self.inversion_losses(len(batch.labels)),
            groups=[(self.generator, None)],
            name="generator",
            share=self.generator_share,
        )
        return [inversion, *phases]

    def begin_task(self, lesson: Lesson) -> None:
        super().begin_task(lesson)
        if lesson.task:
            self.generator.match_moments(lesson.sample(256)[0])

    def inversion_losses(self, count: int) -> Losses:
        def compare(name: str, inputs: Tensor) -> None:
            """Record KL(running statistics ‖ batch statistics), averaged over the channels."""
            old_mean, old_variance = map(self.norms[name].get_buffer, _MOMENTS)
            variance, mean = torch.var_mean(inputs.float().transpose(0, 1).flatten(1), dim=1)
            variance, old_variance = variance + 1e-8, old_variance + 1e-8
            spread = (old_variance + (old_mean - mean).square()) / variance
            mismatches.append(((variance / old_variance).log() + spread - 1).mean() / 2)

        mismatches: list[Tensor] = []
        images = self.generator(count)
        with observe_inputs(self.norms, compare):
            logits = self.teacher(self.extractor, images).float()
        mean_softmax = logits.softmax(dim=1).mean(dim=0).clamp(min=1e-12)
        entropy = -(mean_softmax * mean_softmax.log()).sum()
        kernel = [min(5, (min(self.image_size) - 1) | 1)] * 2
        blurred = gaussian_blur(images, kernel, [math.sqrt(2)] * 2)
        return {
            "content": F.cross_entropy(logits / 1000, logits.argmax(dim=1)),
            "diversity": 1 - entropy / math.log(logits.shape[1]),
            "statistics": 50 * torch.stack(mismatches).mean(),
            "smoothness": 1e-3 * F.mse_loss(images, blurred.float()),
        }

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        if not lesson.task:
            return super().losses(batch, lesson)
        count, new = len(batch.labels), self.columns(lesson.task)
        with torch.no_grad(), eval_mode(self.generator):
            images = torch.cat([batch.images, self.generator(count)])
        old = self.teacher(self.extractor, images)
        labels = torch.cat([batch.labels + new.start, old[count:].argmax(dim=1)])
        features, old_share = self.extractor(images), new.start / new.stop

        real = self.cross_entropy(self.heads[lesson.task](features[:count]), batch.labels)
        among_all = self.heads(features.detach())
        on_real, on_fake = map(self.cross_entropy, among_all.split(count), labels.split(count))
        return {
            "cross_entropy": (1 - old_share) * real,
            "heads": ((1 - old_share) * on_real + old_share * on_fake) / 2,
            "distillation": self.weight * F.mse_loss(self.teacher.logits(features), old),
        }
