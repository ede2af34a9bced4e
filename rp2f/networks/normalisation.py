"""Finding a network's normalisation layers, and choosing which statistics they use."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

_NORMALISERS = (_NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


def batch_norms(network: nn.Module) -> dict[str, _BatchNorm]:
    """Return the layers that keep running statistics, by name."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, _BatchNorm) and layer.track_running_stats
    }


def running_statistics(network: nn.Module) -> dict[str, Tensor]:
    """Return every running mean and variance, under its `state_dict` name."""
    return {
        f"{name}.{moment}": layer.get_buffer(moment)
        for name, layer in batch_norms(network).items()
        for moment in ("running_mean", "running_var")
    }


def normaliser_weights(network: nn.Module) -> set[str]:
    """Return the names of the scales and shifts of all normalisation layers."""
    return {
        name
        for prefix, layer in network.named_modules()
        if isinstance(layer, _NORMALISERS)
        for name, _ in layer.named_parameters(prefix)
    }


@contextmanager
def eval_mode(network: nn.Module, *, batch_statistics: bool = False) -> Iterator[None]:
    """Put a network in evaluation mode within the block, then restore every layer's own mode.

    With `batch_statistics`, BatchNorm layers normalise each batch by its own moments, and update
    their running statistics.
    """
    modes = [(layer, layer.training) for layer in network.modules()]
    network.eval()
    if batch_statistics:
        for layer in batch_norms(network).values():
            layer.train()
    try:
        yield
    finally:
        for module, mode in modes:
            module.training = mode
