"""EFT: Verma et al., "Efficient Feature Transformations for Discriminative and Generative Continual
Learning", CVPR 2021.

Departures: adapters start as the identity, so that a pretrained backbone keeps its features. The
loss that helps to infer the task is left out. A layer that 8 or 16 does not divide gets smaller
groups.
"""

from math import gcd

import torch
from torch import Tensor, nn

from rp2f.methods.parts.per_task import PerTask
from rp2f.networks import Backbone
from rp2f.networks.convolutions import convolutions


class EFT(PerTask):
    """Share the convolutions, and give each task a small adapter after each of them."""

    name = "eft"

    def build(self, backbone: Backbone) -> None:
        layers = convolutions(backbone, self.name)
        super().build(_Adapted(backbone, list(layers.values())[1:]))  # the stem has none
        self.shared = {f"backbone.{name}": layer for name, layer in layers.items()}


class Adapter(nn.Module):
    """A 3x3 convolution in groups of 8 channels, plus a 1x1 one in groups of 16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow, wide = gcd(channels, 8), gcd(channels, 16)
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=channels // narrow)
        self.pointwise = nn.Conv2d(channels, channels, 1, groups=channels // wide)
        with torch.no_grad():
            for weight in self.parameters():
                weight.zero_()
        nn.init.dirac_(self.pointwise.weight, self.pointwise.groups)

    def forward(self, maps: Tensor) -> Tensor:
        return self.spatial(maps) + self.pointwise(maps)


class _Adapted(Backbone):
    def __init__(self, backbone: Backbone, layers: list[nn.Conv2d]) -> None:
        super().__init__(backbone.features)
        self.backbone, self.pretrained = backbone, backbone.pretrained
        self.adapters = nn.ModuleList(Adapter(layer.out_channels) for layer in layers)
        for layer, adapter in zip(layers, self.adapters, strict=True):
            layer.register_forward_hook(lambda _, __, maps, adapter=adapter: adapter(maps))

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(images)
