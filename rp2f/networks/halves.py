"""A backbone split in two: a lower half that stays fixed, and an upper one that gets adapters."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rp2f.networks.linear import OneDnnLinear

Layers = dict[str, nn.Linear | nn.Conv2d]


@dataclass
class Halves:
    """The default, for a backbone whose forward pass cannot be cut: `upper` runs all of it."""

    backbone: nn.Module

    def lower(self, images: Tensor) -> Tensor:
        return images

    def upper(self, hidden: Tensor) -> Tensor:
        return self.backbone(hidden)

    def with_fewer_patches(self, hidden: Tensor, share: float) -> Tensor:
        """Keep a random share of each image's patches, if the upper half can do with those."""
        return hidden

    def layers(self) -> Layers:
        """Return the layers of the upper half, by name."""
        layers = [*plain_layers(self.backbone).items()]
        return dict(layers[len(layers) // 2 :])


@dataclass
class VitHalves(Halves):
    """A timm ViT, cut after its middle block."""

    vit: Any

    @property
    def upper_blocks(self) -> Any:
        return self.vit.blocks[len(self.vit.blocks) // 2 :]

    def lower(self, images: Tensor) -> Tensor:
        last = len(self.vit.blocks) // 2 - 1
        only_last = {"indices": [last], "stop_early": True, "intermediates_only": True}
        [tokens] = self.vit.forward_intermediates(
            images, **only_last, return_prefix_tokens=True, output_fmt="NLC"
        )
        return torch.cat(tokens[::-1], dim=1) if self.vit.num_prefix_tokens else tokens

    def upper(self, hidden: Tensor) -> Tensor:
        # A CPU's fused attention has a slow backward pass in bfloat16, so timm's own runs there.
        is_slow = torch.is_grad_enabled() and torch.is_autocast_enabled("cpu") and hidden.is_cpu
        modules = self.upper_blocks.modules() if is_slow else ()
        with ExitStack() as restoring:
            for attention in (m for m in modules if getattr(m, "fused_attn", False)):
                attention.fused_attn = False
                restoring.callback(setattr, attention, "fused_attn", True)
            return self.vit.forward_head(self.vit.norm(self.upper_blocks(hidden)))

    def with_fewer_patches(self, hidden: Tensor, share: float) -> Tensor:
        if share == 1:
            return hidden
        prefix, patches = hidden.tensor_split([self.vit.num_prefix_tokens], dim=1)
        order = torch.rand(patches.shape[:2], device=hidden.device).argsort(dim=1)
        chosen = order[:, : math.ceil(share * order.shape[1]), None]
        return torch.cat([prefix, patches.take_along_dim(chosen, dim=1)], dim=1)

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
        if type(layer) in (nn.Linear, OneDnnLinear)
        or (type(layer) is nn.Conv2d and (layer.groups, layer.padding_mode) == (1, "zeros"))
    }
