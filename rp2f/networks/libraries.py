"""One interface to the pretrained networks of timm and torchvision.

Both take seconds to import, so import this module only when such a network is built.
"""

import re
import threading
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torchvision import models

from rp2f.errors import InputError
from rp2f.images.preprocessing import Preprocessing
from rp2f.networks.halves import is_timm_vit

# The default backbone's commit on Hugging Face, so that a new upload changes nobody's results.
_REVISIONS = {"vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454"}
_STAGE_CONTAINERS = ("features", "layers", "trunk_output", "blocks")
# torchvision's DenseNet files say "norm.1" where its modules say "norm1".
_DENSENET_KEY = re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])")


class Timm:
    def __init__(self, model: str) -> None:
        known = timm.list_pretrained()
        # timm would also take hub addresses, which need the network whenever a checkpoint opens.
        _require_known("timm", model, [*known, *{name.partition(".")[0] for name in known}])
        self.model = model

    def build(self) -> tuple[nn.Module, Preprocessing]:
        network = timm.create_model(self.model, num_classes=0)
        config = timm.data.resolve_model_data_config(network)
        return network, Preprocessing(
            tuple(config["input_size"][1:]),
            min(1.0, config["crop_pct"]),
            config["interpolation"],
            tuple(config["mean"]),
            tuple(config["std"]),
            crop_mode=config["crop_mode"],
        )

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        if file:  # `create_model` would accept a file that holds none of the model's weights
            return timm.models.load_state_dict(str(file), weights_only=True)
        revision = _REVISIONS.get(self.model)
        pinned = {"hf_hub_id": f"timm/{self.model}@{revision}"} if revision else None
        return timm.create_model(
            self.model, pretrained=True, pretrained_cfg_overlay=pinned, num_classes=0
        ).state_dict()

    def patch(self, network: Any) -> int:
        """Return the side of a transformer's patches, or 1 for another network."""
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", None) or 1
        return patch if isinstance(patch, int) else patch[0]

    def resize(self, network: Any, side: int) -> None:
        """Fit a transformer's position embeddings or windows to another size, if timm knows how."""
        if hasattr(network, "set_input_size"):
            network.set_input_size(img_size=(side, side))

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(network, "forward_intermediates"):
            return network(images), []
        if is_timm_vit(network):
            last, maps = network.forward_intermediates(images, norm=True)
            return network.forward_head(last), maps
        last, maps = network.forward_intermediates(images)
        return network.forward_head(last), maps[:-1]


class Torchvision:
    def __init__(self, model: str) -> None:
        known = {
            name if tag == "DEFAULT" else f"{name}.{tag}": weights
            for name in models.list_models(models)
            for tag, weights in models.get_model_weights(name).__members__.items()
        }
        _require_known("torchvision", model, list(known))
        self.architecture, self.release = model.partition(".")[0], known[model]
        self.is_vit = model.startswith("vit")

    def build(self) -> tuple[nn.Module, Preprocessing]:
        if self.architecture.startswith(("googlenet", "inception", "squeezenet")):
            raise InputError(
                f"torchvision/{self.architecture} does not end in one linear layer, which rp2f "
                "could replace. Choose another backbone.name."
            )
        preset = self.release.transforms()
        side = preset.crop_size[0]
        options = {"image_size": side} if self.is_vit else {}
        network = models.get_model(self.architecture, **options)
        *_, last = (name for name, layer in network.named_modules() if isinstance(layer, nn.Linear))
        network.set_submodule(last, nn.Identity())
        crop = min(1.0, side / preset.resize_size[0])
        return network, Preprocessing(
            (side, side), crop, preset.interpolation.value, tuple(preset.mean), tuple(preset.std)
        )

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        if file:
            state = torch.load(file, map_location="cpu", weights_only=True)
            return {_DENSENET_KEY.sub(r"\1\2", name): tensor for name, tensor in state.items()}
        return models.get_model(self.architecture, weights=self.release).state_dict()

    def patch(self, network: Any) -> int:
        return network.patch_size if self.is_vit else 1

    def resize(self, network: Any, side: int) -> None:
        """Fit a ViT's position embeddings to another size."""
        if self.is_vit:
            interpolate = models.vision_transformer.interpolate_embeddings
            state = interpolate(side, network.patch_size, network.state_dict())
            network.encoder.pos_embedding.data = state["encoder.pos_embedding"]
            network.image_size = side

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the features, and a map for each block of a ViT or each resolution of others."""
        outputs, thread = list[Tensor](), threading.get_ident()

        def record(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            if threading.get_ident() == thread:  # other threads may run the same network
                outputs.append(output)

        body = network.encoder if self.is_vit else network
        stages = next((getattr(body, n) for n in _STAGE_CONTAINERS if hasattr(body, n)), body)
        with ExitStack() as hooks:
            for stage in stages.children():
                if not isinstance(stage, nn.AdaptiveAvgPool2d):
                    hooks.enter_context(stage.register_forward_hook(record))
            features = network(images)
        if self.is_vit:
            side = network.image_size // network.patch_size
            return features, [body.ln(x[:, 1:]).mT.unflatten(2, (side, side)) for x in outputs]
        if self.architecture.startswith("swin"):
            outputs = [x.permute(0, 3, 1, 2) for x in outputs]
        last_by_resolution = {x.shape[-1]: x for x in outputs if x.dim() == 4}
        return features, [*last_by_resolution.values()][:-1]


LIBRARIES: dict[str, type[Timm | Torchvision]] = {"timm": Timm, "torchvision": Torchvision}


def _require_known(library: str, model: str, known: list[str]) -> None:
    if model not in known:
        close = get_close_matches(model, known, n=1)
        hint = f" Did you mean {library}/{close[0]}?" if close else ""
        raise InputError(f"backbone.name: {library} has no pretrained model {model}.{hint}")
