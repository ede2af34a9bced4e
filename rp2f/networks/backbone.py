"""The base class of feature extractors, and the pooling of their maps into features."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.options import PLAIN, Pooling
from rp2f.errors import InputError, require_range
from rp2f.images.preprocessing import Preprocessing
from rp2f.networks.convolutions import observe_inputs
from rp2f.networks.halves import Halves
from rp2f.networks.normalisation import eval_mode

_INNER_GRIDS = (1, 2, 2, 2)


class Backbone(nn.Module):
    """A feature extractor: RGB images [N, 3, H, W] in, [N, features] out."""

    grids: Sequence[int] = ()  # how its intermediate maps are pooled, unless `readout.grids` says
    pretrained = False  # a subclass that sets this also overrides `load_pretrained`
    preprocessing = Preprocessing()
    remembered: Callable[[Tensor], list[Tensor]] | None = None  # a cache that replaces `parts`

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def load_pretrained(self) -> None:
        """Load the initial weights. This is not called when a checkpoint supplies the weights."""

    def nearest_size(self, side: int) -> int:
        """Return the side that images get if `data.image_size` asks for this one."""
        return side

    def set_image_size(self, side: int) -> None:
        """Adapt to `data.image_size`, if that is set. This is called once, before `build`."""

    def chain(self) -> list[nn.Module]:
        """Return modules that compute the features when they are applied one after another."""
        return [self]

    def halves(self) -> Halves:
        return Halves(self)

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the features and the maps [N, C, H, W], in order, except one that they average."""
        return self(images), []

    def inner_layers(self) -> Sequence[nn.Module]:
        """Return the layers, in order, whose inputs [N, C, H, W] `readout.inner_features` pools."""
        return ()

    def forward_with(
        self, state: Mapping[str, Tensor], images: Tensor, pooling: Pooling = PLAIN
    ) -> Tensor:
        """Return the features that the network would give with the tensors in `state`.

        Any pooled maps are appended to its output. `pooling` scales each of these parts separately.
        """
        if pooling.mirror:
            encode = partial(self.forward_with, state, pooling=pooling._replace(mirror=False))
            return (encode(images) + encode(_mirrored(images))) / 2
        parts = self.remembered(images) if self.remembered else self.parts(state, images, pooling)
        parts = parts if pooling.is_wide else parts[:1]
        parts = [_signed_power(x, pooling.power) if pooling.power != 1 else x for x in parts]
        parts = [_unit_length(x) if pooling.unit_length else x for x in parts]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def parts(self, state: Mapping[str, Tensor], images: Tensor, pooling: Pooling) -> list[Tensor]:
        """Return the network's output and each pooled map, before any scaling."""
        if not pooling.is_wide:
            return [torch.func.functional_call(self, dict(state), images)]
        prefixed = {f"backbone.{name}": tensor for name, tensor in state.items()}
        return torch.func.functional_call(_WideFeatures(self), prefixed, (images, pooling))


def _mirrored(images: Tensor) -> Tensor:
    """Flip images from left to right. OpenCV 4 cannot read an exported `flip`."""
    columns = torch.arange(images.shape[3] - 1, -1, -1, device=images.device)
    return images.permute(0, 2, 3, 1).index_select(2, columns).permute(0, 3, 1, 2)


def _signed_power(features: Tensor, power: float) -> Tensor:
    """Return sign(x) |x|^power. It clamps, as the ONNX exporter drops a tiny added constant."""
    return features * features.abs().clamp(min=1e-6) ** (power - 1)


def _unit_length(features: Tensor) -> Tensor:
    """Scale each row to length 1. OpenCV 4 cannot read an exported `F.normalize`."""
    return features / ((features * features).sum(dim=1, keepdim=True) + 1e-24).sqrt()


class _WideFeatures(nn.Module):
    """Pools a backbone's maps. It is a module because `functional_call` only calls `forward`."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor, pooling: Pooling) -> list[Tensor]:
        layers = self.backbone.inner_layers() if pooling.inner_features else ()
        named = {str(number): layer for number, layer in enumerate(layers)}
        inner: list[Tensor] = []
        with observe_inputs(named, lambda _, x: inner.append(x)):
            features, maps = self.backbone.forward_intermediates(images)
        return [features, *_pooled(maps, pooling.grids), *_pooled(inner, _INNER_GRIDS)]


def _pooled(maps: Sequence[Tensor], grids: Sequence[int]) -> list[Tensor]:
    """Average each map over a grid of half-width windows. `grids` starts at the last map."""
    pooled = [
        F.avg_pool2d(F.adaptive_avg_pool2d(x, 2 * side - 2 or 1), side - 1 or 1, stride=1)
        for x, side in zip(reversed(maps), grids, strict=False)
        if side
    ]
    return [x.flatten(1) for x in reversed(pooled)]


def require_image_size(backbone: Backbone, size: tuple[int, int], pooling: Pooling) -> None:
    """Refuse a size of image that the backbone cannot take."""
    try:
        with torch.no_grad(), eval_mode(backbone):
            blank = torch.zeros(1, 3, *size)
            features = backbone.forward_with({}, blank, pooling._replace(mirror=False))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The backbone cannot take images of {size[1]}x{size[0]} "
            f"({str(error).splitlines()[0]}). Change --data.image_size."
        ) from error
    if pooling.is_wide:
        require_range("With readout.grids, the features", features.shape[1], at_most=2**15)


def require_trainable(backbone: Backbone, method: str) -> None:
    """Refuse frozen weights, for a method that rewrites weights without training them."""
    if frozen := [name for name, weight in backbone.named_parameters() if not weight.requires_grad]:
        raise InputError(f"{method} rewrites all weights, but this backbone freezes {frozen[0]}.")


def channels_last(network: nn.Module) -> None:
    """Store 4-D tensors with channels last. `Module.to` would try 5-D ones too, and fail."""
    for tensor in chain(network.parameters(), network.buffers()):
        if tensor.dim() == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
