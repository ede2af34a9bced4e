"""Feature extractors from timm and torchvision."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor, nn

from rp2f.config.declaration import PRIVATE
from rp2f.errors import InputError
from rp2f.networks.backbone import Backbone
from rp2f.networks.halves import Halves
from rp2f.networks.libraries.timm_models import Timm, UpperVit, VitHalves, is_vit
from rp2f.networks.libraries.torchvision_models import Torchvision
from rp2f.networks.normalisation import eval_mode

_LIBRARIES: dict[str, type[Timm | Torchvision]] = {"timm": Timm, "torchvision": Torchvision}


class Pretrained(Backbone):
    """A timm or torchvision classifier without its last layer, and with its own preprocessing."""

    pretrained = True

    def __init__(
        self,
        name: str = "timm/resnet18.a1_in1k",
        weights: Annotated[str | None, PRIVATE] = None,
        freeze_batch_norm: bool = True,
    ) -> None:
        """
        Args:
            name: `timm/MODEL[.TAG]` or `torchvision/MODEL[.WEIGHTS]`. With `@112` after it, that
                is its own size of image.
            weights: A file with that model's weights, to start from instead of downloading them.
            freeze_batch_norm: Keep the pretrained statistics, scales and shifts of BatchNorm
                layers. Statistics taken from a few new images make the features worse.
        """
        address, sized, side = name.partition("@")
        library, _, model = address.partition("/")
        if library not in _LIBRARIES:
            raise InputError(f"backbone.name must begin with timm/ or torchvision/, unlike {name}.")
        source = _LIBRARIES[library](model)
        network, preprocessing = source.build()
        if freeze_batch_norm:
            from timm.layers import freeze_batch_norm_2d  # timm is slow to import

            network = freeze_batch_norm_2d(network)
        super().__init__(features=0)
        self.name, self.weights, self.source = name, weights, source
        self.network, self.preprocessing = network, preprocessing
        self._resized_to: int | None = None
        if sized:
            if not side.isdecimal():
                raise InputError(f"backbone.name: a number of pixels must follow the @ in {name}.")
            self.preprocessing = replace(preprocessing, size=(int(side),) * 2)
        assert self.preprocessing.size
        self.take_size(self.preprocessing.size[0])
        if not self.features:
            raise InputError(f"backbone.name: {address} cannot take images of that size.")

    @torch.no_grad()
    def take_size(self, side: int) -> None:
        """It measures the features too, as timm's attributes differ between architectures."""
        image = torch.zeros(1, 3, side, side)
        with eval_mode(self), suppress(RuntimeError, AssertionError, ValueError):
            self.features = self(image).shape[1]
            return
        self.source.resize(self.network, side)
        self._resized_to = side
        with eval_mode(self), suppress(RuntimeError, AssertionError, ValueError):
            self.features = self(image).shape[1]

    def load_pretrained(self) -> None:
        file = None if self.weights is None else Path(self.weights).expanduser()
        if file and not file.is_file():
            raise InputError(f"backbone.weights: there is no file {file}.")
        try:
            state = self.source.weights(file)
            if self._resized_to:
                _load(original := self.source.build()[0], state)
                self.source.resize(original, self._resized_to)
                state = original.state_dict()
            _load(self.network, state)
        except Exception as error:  # each library, HTTP client and file format has its own
            if file:
                raise InputError(f"{file} does not hold the weights of {self.name}.") from error
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"Cannot download the weights of {self.name} ({cause}). "
                "Without a network, pass a copy of them as --backbone.weights."
            ) from error
        if is_vit(self.network):  # its gradient dwarfs all others (Chen et al., 2021)
            self.network.get_submodule("patch_embed").requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def halves(self) -> Halves:
        return VitHalves(self, self.network) if is_vit(self.network) else super().halves()

    def upper_half(self, size: Sequence[int]) -> Backbone | None:
        return UpperVit(self.network, size, self.features) if is_vit(self.network) else None

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.source.intermediates(self.network, images)


def _load(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """MNASNet needs its own dictionary's version, and old files have no counts of batches."""
    own = network.state_dict()
    own.update({key: state[key] for key in own if not key.endswith("num_batches_tracked")})
    network.load_state_dict(own)
