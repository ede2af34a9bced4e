"""What every feature extractor provides."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.options import PLAIN, Pooling
from rp2f.errors import InputError, require_range
from rp2f.images.preprocessing import Preprocessing
from rp2f.networks.convolutions import watching
from rp2f.networks.halves import Halves
from rp2f.networks.normalisation import eval_mode

_INNER_GRIDS = (1, 2, 2, 2)


class Backbone(nn.Module):
    """A feature extractor: RGB images [N, 3, H, W] in, [N, features] out."""

    # One that sets `pretrained` overrides `load_pretrained`.

    grids: Sequence[int] = ()  # how its intermediate maps are pooled, unless `readout.grids` says
    pretrained = False
    preprocessing = Preprocessing()
    remembered: Callable[[Tensor], list[Tensor]] | None = None  # a cache's stand-in for `parts`

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def load_pretrained(self) -> None:
        """Called when a run starts, and never when a checkpoint supplies the weights."""

    def take_size(self, side: int) -> None:
        """Called once, before a method gets it, if `data.image_size` is set."""

    def chain(self) -> list[nn.Module]:
        """Parts that give the features when each takes the output of the one before."""
        return [self]

    def halves(self) -> Halves:
        return Halves(self)

    def upper_half(self, size: Sequence[int]) -> "Backbone | None":
        """What follows `halves().lower` on images of this size, if that saves any work."""
        return None

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features, and the maps [N, C, H, W] that they are no mere mean of, in order."""
        return self(images), []

    def inner_layers(self) -> Sequence[nn.Module]:
        """The layers, in order, whose inputs [N, C, H, W] `readout.inner_features` pools."""
        return ()

    def forward_with(
        self, state: Mapping[str, Tensor], images: Tensor, pooling: Pooling = PLAIN
    ) -> Tensor:
        """The features that the network would give if it had these weights or statistics.

        Any pooled maps follow its own output. Each such part is scaled to unit length by itself.
        """
        if pooling.mirror:
            sides, one_side = (images, _mirrored(images)), pooling._replace(mirror=False)
            own, other = (self.forward_with(state, x, one_side) for x in sides)
            return (own + other) / 2
        parts = self.remembered(images) if self.remembered else self.parts(state, images, pooling)
        parts = parts if pooling.is_wide else parts[:1]
        parts = [_raised(x, pooling.power) if pooling.power != 1 else x for x in parts]
        parts = [_unit(x) if pooling.unit_length else x for x in parts]
        return torch.cat(parts, dim=1) if parts[1:] else parts[0]

    def parts(self, state: Mapping[str, Tensor], images: Tensor, pooling: Pooling) -> list[Tensor]:
        if not pooling.is_wide:
            return [torch.func.functional_call(self, dict(state), images)]
        inner = {f"backbone.{name}": tensor for name, tensor in state.items()}
        return torch.func.functional_call(_Wide(self), inner, (images, pooling))


def _mirrored(images: Tensor) -> Tensor:
    """OpenCV 4 cannot read an exported `flip`."""
    columns = torch.arange(images.shape[3] - 1, -1, -1, device=images.device)
    return images.permute(0, 2, 3, 1).index_select(2, columns).permute(0, 3, 1, 2)


def _raised(features: Tensor, power: float) -> Tensor:
    """Keep the signs, and raise the sizes. The ONNX exporter would drop a tiny added constant."""
    return features * features.abs().clamp(min=1e-6) ** (power - 1)


def _unit(features: Tensor) -> Tensor:
    """OpenCV 4 cannot read an exported `F.normalize`."""
    return features / ((features * features).sum(dim=1, keepdim=True) + 1e-24).sqrt()


class _Wide(nn.Module):
    """Pools each map over a grid of overlapping windows, half as wide as the image."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor, pooling: Pooling) -> list[Tensor]:
        layers = self.backbone.inner_layers() if pooling.inner_features else ()
        inner: list[Tensor] = []
        with watching(
            {str(n): each for n, each in enumerate(layers)}, lambda _, x: inner.append(x)
        ):
            features, maps = self.backbone.forward_intermediates(images)
        return [features, *_pooled(maps, pooling.grids), *_pooled(inner, _INNER_GRIDS)]


def _pooled(maps: Sequence[Tensor], grids: Sequence[int]) -> list[Tensor]:
    """The grids count from the last map backwards."""
    pooled = [
        F.avg_pool2d(F.adaptive_avg_pool2d(x, 2 * side - 2 or 1), side - 1 or 1, stride=1)
        for x, side in zip(reversed(maps), grids, strict=False)
        if side
    ]
    return [x.flatten(1) for x in reversed(pooled)]


def require_fitting(backbone: Backbone, size: tuple[int, int], pooling: Pooling) -> None:
    """Refuse a size of image that the backbone cannot take."""
    try:
        with torch.no_grad(), eval_mode(backbone):
            features = backbone.forward_with(
                {}, torch.zeros(1, 3, *size), pooling._replace(mirror=False)
            )
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The backbone cannot take images of {size[1]}x{size[0]} "
            f"({str(error).splitlines()[0]}). Change --data.image_size."
        ) from error
    if pooling.is_wide:
        require_range("With readout.grids, the features", features.shape[1], at_most=2**15)


def require_trainable(backbone: Backbone, method: str) -> None:
    """For a method that rewrites weights without training them."""
    if frozen := [name for name, weight in backbone.named_parameters() if not weight.requires_grad]:
        raise InputError(
            f"{method} rewrites a backbone's weights, and this one freezes {frozen[0]}."
        )


def channels_last(network: nn.Module) -> None:
    """`Module.to` would try it on tensors of five dimensions too, and fail."""
    for tensor in chain(network.parameters(), network.buffers()):
        if tensor.dim() == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
