"""A backbone split in two: a lower half that stays fixed, and an upper one that gets adapters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Layers = dict[str, nn.Linear | nn.Conv2d]


@dataclass
class Halves:
    """The default, for a backbone whose forward pass cannot be cut: `upper` runs all of it."""

    backbone: nn.Module

    def lower(self, images: Tensor) -> Tensor:
        return images

    def upper(self, hidden: Tensor) -> Tensor:
        return self.backbone(hidden)

    def layers(self) -> Layers:
        """Return the layers of the upper half, by name."""
        layers = [*plain_layers(self.backbone).items()]
        return dict(layers[len(layers) // 2 :])


@dataclass
class VitHalves(Halves):
    """A timm ViT, cut after its middle block."""

    vit: Any

    @property
    def upper_blocks(self) -> nn.Sequential:
        return self.vit.blocks[len(self.vit.blocks) // 2 :]

    def lower(self, images: Tensor) -> Tensor:
        last = len(self.vit.blocks) // 2 - 1
        only_last = {"indices": [last], "stop_early": True, "intermediates_only": True}
        [tokens] = self.vit.forward_intermediates(
            images, **only_last, return_prefix_tokens=True, output_fmt="NLC"
        )
        return torch.cat(tokens[::-1], dim=1) if self.vit.num_prefix_tokens else tokens

    def upper(self, hidden: Tensor) -> Tensor:
        return self.vit.forward_head(self.vit.norm(self.upper_blocks(hidden)))

    def layers(self) -> Layers:
        upper = {*self.upper_blocks.modules()}
        return {name: each for name, each in plain_layers(self.backbone).items() if each in upper}


def is_timm_vit(network: nn.Module) -> bool:
    """Whether the network is timm's plain ViT. Its subclasses have other forward passes."""
    kind = f"{type(network).__module__}.{type(network).__name__}"
    return kind == "timm.models.vision_transformer.VisionTransformer"


def plain_layers(network: nn.Module) -> Layers:
    """Return the layers that multiply their input, or its patches, by one matrix."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear
        or (type(layer) is nn.Conv2d and (layer.groups, layer.padding_mode) == (1, "zeros"))
    }
