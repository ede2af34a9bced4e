"""torchvision's networks. It is slow to import, so each function does that."""

import re
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rp2f.errors import InputError
from rp2f.images.preprocessing import Preprocessing
from rp2f.networks.libraries import require_known, require_whole_patches

_STAGES = ("features", "layers", "trunk_output", "blocks")
_DOTTED = re.compile(r"(denselayer\d+\.(?:norm|relu|conv))\.([12])")  # in DenseNet's own files


class Torchvision:
    def __init__(self, model: str) -> None:
        import torchvision

        known = {
            f"{name}{'' if tag == 'DEFAULT' else f'.{tag}'}": weights
            for name in torchvision.models.list_models(torchvision.models)
            for tag, weights in torchvision.models.get_model_weights(name).__members__.items()
        }
        require_known("torchvision", model, list(known))
        self.architecture, self.chosen = model.partition(".")[0], known[model]

    def build(self) -> tuple[nn.Module, Preprocessing]:
        import torchvision

        preset = self.chosen.transforms()
        size = preset.crop_size[0]
        if self.architecture.startswith(("googlenet", "inception", "squeezenet")):
            raise InputError(
                f"torchvision/{self.architecture} does not end in one linear layer, which rp2f "
                "could replace. Choose another backbone.name."
            )
        options = {"image_size": size} if self.architecture.startswith("vit") else {}
        network = torchvision.models.get_model(self.architecture, **options)
        *_, name = (name for name, each in network.named_modules() if isinstance(each, nn.Linear))
        network.set_submodule(name, nn.Identity())
        preprocessing = Preprocessing(
            (size, size),
            min(1.0, size / preset.resize_size[0]),
            preset.interpolation.value,
            tuple(preset.mean),
            tuple(preset.std),
        )
        return network, preprocessing

    def weights(self, file: Path | None) -> dict[str, Tensor]:
        import torchvision

        if file:
            state = torch.load(file, map_location="cpu", weights_only=True)
            return {_DOTTED.sub(r"\1\2", name): tensor for name, tensor in state.items()}
        return torchvision.models.get_model(self.architecture, weights=self.chosen).state_dict()

    def resize(self, network: Any, side: int) -> None:
        """Fit a ViT's positions to another size."""
        from torchvision.models.vision_transformer import interpolate_embeddings

        if self.architecture.startswith("vit"):
            require_whole_patches(side, network.patch_size)
            state = interpolate_embeddings(side, network.patch_size, network.state_dict())
            network.encoder.pos_embedding.data = state["encoder.pos_embedding"]
            network.image_size = side

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A ViT's blocks, or else the last output at each resolution."""
        outputs, thread = list[Tensor](), threading.get_ident()

        def record(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            if threading.get_ident() == thread:
                outputs.append(output)

        is_vit = self.architecture.startswith("vit")
        holder = network.encoder if is_vit else network
        stages = next((getattr(holder, name) for name in _STAGES if hasattr(holder, name)), holder)
        parts = [each for each in stages.children() if not isinstance(each, nn.AdaptiveAvgPool2d)]
        with ExitStack() as hooks:
            for part in parts:
                hooks.enter_context(part.register_forward_hook(record))
            features = network(images)
        if is_vit:
            side = network.image_size // network.patch_size
            return features, [holder.ln(x[:, 1:]).mT.unflatten(2, (side, side)) for x in outputs]
        if self.architecture.startswith("swin"):
            outputs = [x.permute(0, 3, 1, 2) for x in outputs]
        return features, [*{x.shape[-1]: x for x in outputs if x.dim() == 4}.values()][:-1]
