"""Transforms of whole batches, on whichever device holds them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.networks.backbone import Preprocessing


@dataclass(frozen=True)
class Augmentation:
    """A random crop after padding with black, and a horizontal flip half of the time."""

    padding: int
    flip: bool

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Each image's (top, left, flipped), as [count, 3] integers."""
        corners = torch.randint(2 * self.padding + 1, (count, 2), generator=generator)
        flips = torch.randint(2 if self.flip else 1, (count, 1), generator=generator)
        return torch.cat([corners, flips], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Crop and flip [N, H, W, C] images with a single gather."""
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
