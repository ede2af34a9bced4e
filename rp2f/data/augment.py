"""Transforms of whole batches, on whichever device holds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.images.preprocessing import Preprocessing


@dataclass(frozen=True)
class Augmentation:
    """A random crop after padding with black, and a horizontal flip half of the time.

    Any `transforms` follow, for one image at a time and on the CPU. A last random crop keeps a
    `share` of each side.
    """

    padding: int
    flip: bool
    transforms: Sequence[Callable[[Tensor], Tensor]] = ()
    share: float = 1.0

    def __bool__(self) -> bool:
        return bool(self.padding or self.flip or self.transforms or self.share < 1)

    def draw(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw each image's top, left and flip, then any transform seed and last crop's corner."""
        corners = torch.randint(2 * self.padding + 1, (count, 2), generator=generator)
        flips = torch.randint(2 if self.flip else 1, (count, 1), generator=generator)
        more = bool(self.transforms) + 2 * (self.share < 1)
        seeds = torch.randint(2**32, (count, more), generator=generator)
        return torch.cat([corners, flips, seeds], dim=1)

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Augment uint8 [N, H, W, C] images with the random numbers from `draw`."""
        _, height, width, _ = images.shape
        if self.padding or self.flip:
            padded = F.pad(images, (0, 0) + (self.padding,) * 4)
            images = _crop(padded, height, width, *draws[:, :3].split(1, dim=1))
        if self.transforms:
            with torch.random.fork_rng(devices=[]):
                each = [*map(self._transformed, images.cpu(), draws[:, 3].tolist())]
            images = torch.stack(each).to(images.device)
        if self.share < 1:
            high, wide = round(self.share * height), round(self.share * width)
            top, left = draws[:, -2:-1] % (height - high + 1), draws[:, -1:] % (width - wide + 1)
            images = _crop(images, high, wide, top, left, torch.zeros_like(top))
        return images

    def _transformed(self, image: Tensor, seed: int) -> Tensor:
        torch.default_generator.manual_seed(seed)
        changed = image.permute(2, 0, 1).clone(memory_format=torch.contiguous_format)
        for transform in self.transforms:
            changed = transform(changed)
        return changed.permute(1, 2, 0)


def _crop(
    images: Tensor, height: int, width: int, top: Tensor, left: Tensor, flipped: Tensor
) -> Tensor:
    """Crop a window from each image, and mirror the `flipped` ones, with a single gather."""
    across = torch.arange(width, device=images.device)
    rows = top + torch.arange(height, device=images.device)
    columns = left + torch.where(flipped.bool(), width - 1 - across, across)
    each = torch.arange(len(images), device=images.device)
    return images[each[:, None, None], rows[:, :, None], columns[:, None, :]]


class Normalisation:
    """Turns uint8 [N, H, W, 3] images into a network's input: float [N, 3, H, W], channels last."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.mean = 255 * torch.tensor(preprocessing.mean, dtype=torch.float32, device=device)
        self.std = 255 * torch.tensor(preprocessing.std, dtype=torch.float32, device=device)

    def __call__(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).permute(0, 3, 1, 2)
