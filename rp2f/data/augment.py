"""Transforms of whole batches, on whichever device holds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.networks.backbone import Preprocessing


@dataclass(frozen=True)
class Augmentation:
    """A random crop after padding with black, and a horizontal flip half of the time.

    Any `transforms` follow, for one image at a time and on the CPU.
    """

    padding: int
    flip: bool
    transforms: Sequence[Callable[[Tensor], Tensor]] = ()

    def __bool__(self) -> bool:
        return bool(self.padding or self.flip or self.transforms)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Each image's top, left, flipped and, for transforms, a seed: a row of integers."""
        corners = torch.randint(2 * self.padding + 1, (count, 2), generator=generator)
        flips = torch.randint(2 if self.flip else 1, (count, 1), generator=generator)
        seeds = torch.randint(2**32, (count, int(bool(self.transforms))), generator=generator)
        return torch.cat([corners, flips, seeds], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """To uint8 [N, H, W, C] images."""
        images = self._cropped(images, draws[:, :3])
        if not self.transforms:
            return images
        with torch.random.fork_rng(devices=[]):
            each = [*map(self._transformed, images.cpu(), draws[:, 3].tolist())]
        return torch.stack(each).to(images.device)

    def _transformed(self, image: Tensor, seed: int) -> Tensor:
        torch.default_generator.manual_seed(seed)
        changed = image.permute(2, 0, 1).clone(memory_format=torch.contiguous_format)
        for transform in self.transforms:
            changed = transform(changed)
        return changed.permute(1, 2, 0)

    def _cropped(self, images: Tensor, draws: Tensor) -> Tensor:
        """And flipped, with a single gather."""
        if not (self.padding or self.flip):
            return images
        count, height, width, _ = images.shape
        top, left, flipped = draws.split(1, dim=1)
        across = torch.arange(width, device=images.device)
        rows = top + torch.arange(height, device=images.device)
        columns = left + torch.where(flipped.bool(), width - 1 - across, across)
        each = torch.arange(count, device=images.device)
        padded = F.pad(images, (0, 0) + (self.padding,) * 4)
        return padded[each[:, None, None], rows[:, :, None], columns[:, None, :]]


class Normalisation:
    """Turns uint8 [N, H, W, 3] images into a network's input: float [N, 3, H, W], channels last."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.mean = 255 * torch.tensor(preprocessing.mean, dtype=torch.float32, device=device)
        self.std = 255 * torch.tensor(preprocessing.std, dtype=torch.float32, device=device)

    def __call__(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).permute(0, 3, 1, 2)
