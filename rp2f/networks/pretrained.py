"""Feature extractors from timm and torchvision."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor, nn

from rp2f.config.declaration import PRIVATE
from rp2f.config.options import MAX_SIDE
from rp2f.errors import InputError
from rp2f.networks.backbone import Backbone
from rp2f.networks.halves import Halves, VitHalves, is_timm_vit
from rp2f.networks.linear import use_onednn
from rp2f.networks.normalisation import eval_mode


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
            name: `timm/MODEL[.TAG]` or `torchvision/MODEL[.WEIGHTS]`. Append `@112` to make
                112 pixels its default image size.
            weights: A file with that model's weights, to start from instead of downloading them.
            freeze_batch_norm: Keep the pretrained statistics, scales and shifts of BatchNorm
                layers. Statistics taken from a few new images make the features worse.
        """
        from timm.layers import freeze_batch_norm_2d  # both are slow to import

        from rp2f.networks.libraries import LIBRARIES

        super().__init__(features=0)
        address, has_size, side = name.partition("@")
        library, _, model = address.partition("/")
        if library not in LIBRARIES:
            raise InputError(f"backbone.name must begin with timm/ or torchvision/, not {name}.")
        self.name, self.weights = name, weights
        self.source = LIBRARIES[library](model)
        network, self.preprocessing = self.source.build()
        self.network = freeze_batch_norm_2d(network) if freeze_batch_norm else network
        use_onednn(self.network)
        self._resized_to: int | None = None
        if has_size:
            if not side.isdecimal():
                raise InputError(f"backbone.name: a number of pixels must follow the @ in {name}.")
            self.preprocessing = replace(
                self.preprocessing, size=(self.nearest_size(int(side)),) * 2
            )
        assert self.preprocessing.size
        self.set_image_size(self.preprocessing.size[0])
        if not self.features:
            raise InputError(f"backbone.name: {address} cannot take images of that size.")

    def nearest_size(self, side: int) -> int:
        """Round to whole patches, unless the network takes this size as it is."""
        patch = self.source.patch(self.network)
        if side % patch == 0 or self._measure_features(side):
            return side
        return patch * max(1, min(round(side / patch), MAX_SIDE // patch))

    def set_image_size(self, side: int) -> None:
        if not self._measure_features(side):
            self.source.resize(self.network, side)
            self._resized_to = side
            self._measure_features(side)

    def _measure_features(self, side: int) -> bool:
        """Return whether a trial pass works. timm has no one attribute for the features' width."""
        with torch.no_grad(), eval_mode(self), suppress(RuntimeError, AssertionError, ValueError):
            self.features = self(torch.zeros(1, 3, side, side)).shape[1]
            return True
        return False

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
        except Exception as error:  # each library, HTTP client and file format raises its own
            if file:
                raise InputError(f"{file} does not hold the weights of {self.name}.") from error
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"Cannot download the weights of {self.name} ({cause}). "
                "Without a network, pass a copy of them as --backbone.weights."
            ) from error
        if is_timm_vit(self.network):  # this layer's gradient dwarfs the rest (Chen et al., 2021)
            self.network.get_submodule("patch_embed").requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def halves(self) -> Halves:
        return VitHalves(self, self.network) if is_timm_vit(self.network) else Halves(self)

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.source.intermediates(self.network, images)


def _load(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Load by way of the network's own state: MNASNet needs its version, old files its counters."""
    own = network.state_dict()
    own.update({key: state[key] for key in own if not key.endswith("num_batches_tracked")})
    network.load_state_dict(own)
