"""Low-rank changes to a network's layers (Hu et al., "LoRA", ICLR 2022)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.networks.halves import Layers


class Adapter(nn.Module):
    """Adds `up` x `down` to one layer's weight, without forming that product in training."""

    def __init__(self, layer: nn.Linear | nn.Conv2d, rank: int) -> None:
        super().__init__()
        outputs, *inputs = layer.weight.shape
        self.down = nn.Parameter(torch.zeros(rank, *inputs))
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    @torch.no_grad()
    def reset(self) -> None:
        """To no change, in random directions."""
        self.down.normal_(std=self.down[0].numel() ** -0.5)
        self.up.zero_()

    def change(self) -> Tensor:
        return torch.tensordot(self.up, self.down, dims=1)

    def forward(self, layer: nn.Linear | nn.Conv2d, inputs: tuple[Tensor], own: Tensor) -> Tensor:
        """A forward hook, which gets the layer's `own` output."""
        if isinstance(layer, nn.Linear):
            return own + F.linear(F.linear(inputs[0], self.down), self.up)
        few = F.conv2d(inputs[0], self.down, None, layer.stride, layer.padding, layer.dilation)
        return own + F.conv2d(few, self.up[:, :, None, None])


class Adapters(nn.Module):
    """One for each of a network's layers, by that layer's name. They do not hold the layers."""

    def __init__(self, layers: Layers, rank: int) -> None:
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name.replace(".", "/"), Adapter(layer, rank))

    def __getitem__(self, name: str) -> Adapter:
        adapter = self.get_submodule(name.replace(".", "/"))
        assert isinstance(adapter, Adapter)
        return adapter

    @contextmanager
    def applied(self, layers: Layers) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(layer.register_forward_hook(self[name]))
            yield

    @torch.no_grad()
    def fold_into(self, layers: Layers, share: float) -> None:
        """Move the weights by a share of the change."""
        for name, layer in layers.items():
            layer.weight.add_(self[name].change(), alpha=share)
