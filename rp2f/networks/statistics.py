"""BatchNorm statistics that are kept correct while an encoder's weights change."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.networks.backbone import Backbone
from rp2f.networks.convolutions import observe_inputs
from rp2f.networks.normalisation import batch_norms, eval_mode, running_statistics

Moments = tuple[Tensor, Tensor]
_TINY = 1e-8


def measured_statistics(encoder: Backbone, images: Tensor) -> dict[str, Tensor]:
    """Return the running means and variances that these images produce."""
    return _layer_by_layer(encoder, images, lambda name, moments: moments)


def recompute_statistics(encoder: Backbone, images: Tensor) -> None:
    for name, value in measured_statistics(encoder, images).items():
        encoder.get_buffer(name).copy_(value)


def moved_statistics(
    encoder: Backbone, old_state: Mapping[str, Tensor], images: Tensor
) -> dict[str, Tensor]:
    """Return the statistics in `old_state`, adjusted from its weights to the present ones.

    The images may be of any task. Whatever shift and scaling they show at a layer's input between
    the old weights and the new is applied to that layer's statistics.
    """

    def move(name: str, moments: Moments) -> Moments:
        (old_mean, old_variance), (new_mean, new_variance) = before[name], moments
        ratio = (new_variance + _TINY) / (old_variance + _TINY)
        mean, variance = old_state[f"{name}.running_mean"], old_state[f"{name}.running_var"]
        return new_mean - (old_mean - mean) * ratio.sqrt(), ratio * variance

    before: dict[str, Moments] = {}
    _observe(encoder, old_state, images, before.__setitem__)
    return _layer_by_layer(encoder, images, move)


def _layer_by_layer(
    encoder: Backbone, images: Tensor, choose: Callable[[str, Moments], Moments]
) -> dict[str, Tensor]:
    """Set each layer's statistics from its input's moments, after setting the earlier layers'."""

    def set_statistics(name: str, moments: Moments) -> None:
        for kind, value in zip(("mean", "var"), choose(name, moments), strict=True):
            statistics[f"{name}.running_{kind}"].copy_(value)

    statistics = {name: value.clone() for name, value in running_statistics(encoder).items()}
    _observe(encoder, statistics, images, set_statistics)
    return statistics


@torch.no_grad()
def _observe(
    encoder: Backbone,
    state: Mapping[str, Tensor],
    images: Tensor,
    observe: Callable[[str, Moments], None],
) -> None:
    if layers := batch_norms(encoder):
        with eval_mode(encoder), observe_inputs(layers, lambda name, x: observe(name, _moments(x))):
            encoder.forward_with(state, images)


def _moments(activations: Tensor) -> Moments:
    # BatchNorm's kernel finds the moments several times faster than torch.var_mean on the CPU.
    mean, variance = activations.new_zeros(2, activations.shape[1])
    F.batch_norm(activations, mean, variance, training=True, momentum=1.0)
    return mean, variance
