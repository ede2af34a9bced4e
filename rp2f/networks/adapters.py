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
        """Start again with random directions and a change of zero."""
        self.down.normal_(std=self.down[0].numel() ** -0.5)
        self.up.zero_()

    def change(self) -> Tensor:
        return torch.tensordot(self.up, self.down, dims=1)

    def forward(self, layer: nn.Linear | nn.Conv2d, inputs: tuple[Tensor], out: Tensor) -> Tensor:
        """Add the adapter's output to the layer's. This is a forward hook."""
        if isinstance(layer, nn.Linear):
            return out + F.linear(F.linear(inputs[0], self.down), self.up)
        low_rank = F.conv2d(inputs[0], self.down, None, layer.stride, layer.padding, layer.dilation)
        return out + F.conv2d(low_rank, self.up[:, :, None, None])


class Adapters(nn.Module):
    """An adapter for each layer, under that layer's name. It does not own the layers."""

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
        """Add a share of each adapter's change to its layer's weight."""
        for name, layer in layers.items():
            layer.weight.add_(self[name].change(), alpha=share)
