"""timm's networks. It is slow to import, so each function does that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rp2f.images.preprocessing import Preprocessing
from rp2f.networks.backbone import Backbone
from rp2f.networks.halves import Halves, Layers, plain_layers
from rp2f.networks.libraries import require_known, require_whole_patches

_VIT = ("timm.models.vision_transformer", "VisionTransformer")
# The default backbone's commit on Hugging Face, so that a new upload changes nobody's results.
_REVISIONS = {"vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454"}


class Timm:
    def __init__(self, model: str) -> None:
        import timm

        known = timm.list_pretrained()
        # timm would also take hub addresses, which need the network whenever a checkpoint opens.
        require_known("timm", model, [*known, *{name.partition(".")[0] for name in known}])
        self.model = model

    def build(self) -> tuple[nn.Module, Preprocessing]:
        import timm

        network = timm.create_model(self.model, num_classes=0)
        config = timm.data.resolve_model_data_config(network)
        preprocessing = Preprocessing(
            tuple(config["input_size"][1:]),
            min(1.0, config["crop_pct"]),
            config["interpolation"],
            tuple(config["mean"]),
            tuple(config["std"]),
            crop_mode=config["crop_mode"],
        )
        return network, preprocessing

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        import timm

        if file:  # `create_model` would accept one that holds none of the model's weights
            return timm.models.load_state_dict(str(file), weights_only=True)
        revision = _REVISIONS.get(self.model)
        pinned = {"hf_hub_id": f"timm/{self.model}@{revision}"} if revision else None
        return timm.create_model(
            self.model, pretrained=True, pretrained_cfg_overlay=pinned, num_classes=0
        ).state_dict()

    def resize(self, network: Any, side: int) -> None:
        """Fit a transformer's positions or windows to another size, if timm knows how."""
        if patches := getattr(getattr(network, "patch_embed", None), "patch_size", None):
            require_whole_patches(side, patches if isinstance(patches, int) else patches[0])
        if hasattr(network, "set_input_size"):
            network.set_input_size(img_size=(side, side))

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(network, "forward_intermediates"):
            return network(images), []
        if is_vit(network):
            last, maps = network.forward_intermediates(images, norm=True)
            return network.forward_head(last), maps
        last, maps = network.forward_intermediates(images)
        return network.forward_head(last), maps[:-1]


def is_vit(network: nn.Module) -> bool:
    """Its subclasses have passes of their own."""
    return (type(network).__module__, type(network).__name__) == _VIT


@dataclass
class VitHalves(Halves):
    """Cut between its blocks."""

    network: Any

    @property
    def middle(self) -> int:
        return len(self.network.blocks) // 2

    def lower(self, images: Tensor) -> Tensor:
        taken = {"indices": [self.middle - 1], "stop_early": True, "intermediates_only": True}
        [found] = self.network.forward_intermediates(
            images, **taken, return_prefix_tokens=True, output_fmt="NLC"
        )
        return torch.cat(found[::-1], dim=1) if self.network.num_prefix_tokens else found

    def upper(self, hidden: Tensor) -> Tensor:
        last = self.network.blocks[self.middle :](hidden)
        return self.network.forward_head(self.network.norm(last))

    def layers(self) -> Layers:
        upper = {*self.network.blocks[self.middle :].modules()}
        return {name: each for name, each in plain_layers(self.backbone).items() if each in upper}


class UpperVit(Backbone):
    """The later blocks, which take the tokens that `VitHalves.lower` gives."""

    def __init__(self, network: Any, size: Sequence[int], features: int) -> None:
        super().__init__(features)
        self.network, self.halves_of = network, VitHalves(self, network)
        self.patches = network.patch_embed.dynamic_feat_size(size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.halves_of.upper(tokens)

    def forward_intermediates(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        network, each = self.network, [tokens]
        for block in network.blocks[self.halves_of.middle :]:
            each.append(block(each[-1]))
        each = [*map(network.norm, each)]
        maps = [x[:, network.num_prefix_tokens :].mT.unflatten(2, self.patches) for x in each]
        return network.forward_head(each[-1]), maps
