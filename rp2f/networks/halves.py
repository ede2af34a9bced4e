"""Where adapters go in a backbone."""

from dataclasses import dataclass

from torch import Tensor, nn

Layers = dict[str, nn.Linear | nn.Conv2d]


@dataclass
class Halves:
    """A backbone as a lower half that stays as it is, and an upper one that adapters change.

    This one has no place to cut, so its `upper` runs all of it.
    """

    backbone: nn.Module

    def lower(self, images: Tensor) -> Tensor:
        return images

    def upper(self, hidden: Tensor) -> Tensor:
        return self.backbone(hidden)

    def layers(self) -> Layers:
        """Those of the upper half, by name."""
        found = [*plain_layers(self.backbone).items()]
        return dict(found[len(found) // 2 :])


def plain_layers(network: nn.Module) -> Layers:
    """Those that multiply their input, or its patches, by one matrix."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear
        or (type(layer) is nn.Conv2d and (layer.groups, layer.padding_mode) == (1, "zeros"))
    }
