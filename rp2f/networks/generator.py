"""A small network that turns noise into images of any size."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_NOISE = 1000


class Generator(nn.Module):
    """Doubles an 8x8 map up to three times. Its images have the channel moments that it is told."""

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

    def imitate(self, images: Tensor) -> None:
        std, mean = torch.std_mean(images, dim=(0, 2, 3))
        self.mean.copy_(mean.view(3, 1, 1))
        self.std.copy_(std.view(3, 1, 1))

    def forward(self, count: int) -> Tensor:
        images = self.layers(torch.randn(count, _NOISE, device=self.mean.device)).float()
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bilinear")
        return (self.mean + self.std * images).contiguous(memory_format=torch.channels_last)
