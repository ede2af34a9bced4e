"""A convolutional variational autoencoder for images of any size."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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
        """Each image's summed squared error, and its code's divergence from the prior.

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
