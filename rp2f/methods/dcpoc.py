"""DCPOC: Sun et al., "Exemplar-free class incremental learning via discriminative and comparable
parallel one-class classifiers", Pattern Recognition 2023.

This is the authors' pixel variant; their figures use a pretrained VGG's outputs. Departures: a
task's autoencoders train side by side, as no term couples them. The terms for earlier tasks start
at task 2, and each step takes a sample of images that were decoded when the task began. The
decoder has no sigmoid, since images may be normalised, and the radii are per pixel value. A code's
variance is bounded by the prior's.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import IMMUTABLE, NonNegative, Positive, Range
from rp2f.data.batches import Batch, Lesson
from rp2f.errors import InputError, require_range
from rp2f.methods.base import Groups, Losses, Method, OptimizerFactory, Phase
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.normalisation import eval_mode

_WEIGHT_DECAY = 1e-3
_DECODED = 4  # how many images are decoded for each earlier class
_MAX_PARAMETERS = 2**31


class Autoencoder(nn.Module):
    """Halves the image until it is about 2x2. The last stage has 8 x `width` channels."""

    def __init__(self, size: tuple[int, int], width: int, latent: int) -> None:
        super().__init__()
        self.size, self.latent = size, latent
        stages = max(1, math.ceil(math.log2(max(size))) - 1)
        widths = [max(8, 8 * width >> before) for before in reversed(range(stages))]
        code = (widths[-1], *(math.ceil(side / 2**stages) for side in size))
        self.encoder = nn.Sequential(
            *(_activated(nn.Conv2d(a, b, 3, 2, 1), b) for a, b in pairwise([3, *widths])),
            nn.Flatten(),
            nn.Linear(math.prod(code), 2 * latent),
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, math.prod(code)),
            nn.Unflatten(1, code),
            *(
                _activated(nn.ConvTranspose2d(a, b, 3, 2, 1, 1), b)
                for a, b in pairwise(widths[::-1])
            ),
            nn.ConvTranspose2d(widths[0], 3, 3, 2, 1, 1),
        )

    def decode(self, code: Tensor) -> Tensor:
        return self.decoder(code)[:, :, : self.size[0], : self.size[1]]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's summed squared error, and its code's divergence from the prior.

        The code is sampled in training, and is the mean otherwise. Its variance stays below the
        prior's: where the divergence has no weight, nothing else keeps it from overflowing.
        """
        mean, spread = self.encoder(images).float().chunk(2, dim=1)
        log_variance = F.logsigmoid(spread)
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        error = (self.decode(code).float() - images).square().sum(dim=(1, 2, 3))
        return error, (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2


def _activated(layer: nn.Module, channels: int) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.LeakyReLU(inplace=True))


class DCPOC(Method):
    """One autoencoder for each class. An image belongs to the one that rebuilds it best."""

    name = "dcpoc"
    generates_images = True
    shares_encoder = False
    cannot_distribute = "its means over each class's images would differ with the devices"

    def __init__(
        self,
        lr: Positive = 1e-4,
        width: Annotated[int | None, Range(1, 512), IMMUTABLE] = None,
        latent: Annotated[int, Range(1, 4096), IMMUTABLE] = 250,
        inner_radius: NonNegative = 0.0,
        outer_radius: NonNegative = 0.033,
        contrast_weight: NonNegative = 0.5,
        comparison_weight: NonNegative = 0.1,
        code_weight: NonNegative = 0.0,
    ) -> None:
        """
        Args:
            lr: Adam's rate.
            width: An eighth of the widest layer's channels. Null follows the backbone's features,
                which is the backbone's only use.
            latent: The length of the code.
            inner_radius: A class's own images are pulled within this mean squared error.
            outer_radius: Other images are pushed beyond this one.
            contrast_weight: Lambda 2, the weight of that push.
            comparison_weight: Lambda 1, for rebuilding its images better than earlier classes do.
            code_weight: Kappa, the weight of the code's divergence from the prior.
        """
        super().__init__()
        require_range("method.outer_radius", outer_radius, at_least=inner_radius)
        self.lr, self.latent, self._width = lr, latent, width
        self.inner_radius, self.outer_radius = inner_radius, outer_radius
        self.contrast_weight, self.comparison_weight = contrast_weight, comparison_weight
        self.code_weight = code_weight
        self.coders = nn.ModuleList()
        self.earlier = TensorStore()  # empty between tasks

    def build(self, backbone: Backbone) -> None:
        self.extractor = _Pixels(0)
        self.width = self._width or max(1, backbone.features // 8)

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        with torch.device("meta"):
            coder = Autoencoder(image_size, self.width, self.latent)
        if classes * sum(weight.numel() for weight in coder.parameters()) > _MAX_PARAMETERS:
            raise InputError(
                f"dcpoc's {classes:,} autoencoders would take over 8 GiB. Lower --method.width."
            )

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        return False

    def add_task(self, classes: int) -> None:
        self.coders.extend(
            Autoencoder(self.image_size, self.width, self.latent) for _ in range(classes)
        )

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        return super().phases(lesson, factory.adam(self.lr, _WEIGHT_DECAY))

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.coders[self.columns(lesson.task)], None)]

    @torch.no_grad()
    def begin_task(self, lesson: Lesson) -> None:
        coders = self.coders[: self.columns(lesson.task).start]
        if old := [coder for coder in coders if isinstance(coder, Autoencoder)]:
            with eval_mode(self):
                images = lesson.plain(torch.arange(len(lesson.labels)))
                errors = torch.cat([_errors(old, each) for each in images])
                codes = torch.randn(len(old), _DECODED, self.latent).to(errors)
                decoded = torch.cat([c.decode(z) for c, z in zip(old, codes, strict=True)])
            self.earlier.write({"errors": errors, "decoded": decoded})

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """Return terms that are each a mean over images, summed over the task's autoencoders."""
        images, count, earlier = batch.images, len(batch.labels), self.earlier.read()
        if earlier:
            order = torch.randperm(len(earlier["decoded"]), generator=lesson.generator)
            images = torch.cat([images, earlier["decoded"][order[: math.ceil(count / 4)]]])
        images = images.contiguous(memory_format=torch.channels_last)
        passes = [coder(images) for coder in self.coders[self.columns(lesson.task)]]
        errors, divergences = (torch.stack(each, dim=1) for each in zip(*passes, strict=True))
        real, values = errors[:count], images[0].numel()
        own = batch.labels[:, None] == torch.arange(len(passes), device=lesson.device)
        too_near = (self.outer_radius * values - errors).relu()
        losses = {
            "reconstruction": _masked_means((real - self.inner_radius * values).relu(), own),
            "code": self.code_weight * _masked_means(divergences[:count], own),
            "contrast": self.contrast_weight * _masked_means(too_near[:count], ~own),
        }
        if earlier:
            behind = (real[:, :, None] - earlier["errors"][batch.rows, None]).relu().mean(dim=2)
            losses["comparison"] = self.comparison_weight * _masked_means(behind, own)
            losses["decoded"] = self.contrast_weight * too_near[count:].mean(dim=0).sum()
        return losses

    def end_task(self, lesson: Lesson) -> None:
        self.earlier.write({})

    def forward(self, images: Tensor) -> Tensor:
        return -_errors(list(self.coders), images)


class _Pixels(Backbone):
    def forward(self, images: Tensor) -> Tensor:
        return images


def _errors(coders: Sequence[nn.Module], images: Tensor) -> Tensor:
    return torch.stack([coder(images)[0] for coder in coders], dim=1)


def _masked_means(values: Tensor, chosen: Tensor) -> Tensor:
    """Add up each column's mean over its chosen rows. A column without any adds zero."""
    return ((values * chosen).sum(dim=0) / chosen.sum(dim=0).clamp(min=1)).sum()
