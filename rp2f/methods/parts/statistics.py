"""Keeping BatchNorm statistics true while an extractor's weights change: includes addition C."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.networks.backbone import Backbone, Wide
from rp2f.networks.convolutions import watching
from rp2f.networks.normalisation import batch_norms, measuring, running_statistics

Moments = tuple[Tensor, Tensor]
_TINY = 1e-8


def recompute_statistics(extractor: Backbone, images: Tensor) -> None:
    """Set every running mean and variance to those that these images produce."""
    layers = batch_norms(extractor)

    def adopt(name: str, moments: Moments) -> None:
        layers[name].get_buffer("running_mean").copy_(moments[0])
        layers[name].get_buffer("running_var").copy_(moments[1])

    if layers:
        _run(extractor, {}, [images], adopt)


def measure_statistics(extractor: Backbone, images: Tensor) -> dict[str, Tensor]:
    """The running statistics that `recompute_statistics` would set."""
    kept = {name: value.clone() for name, value in running_statistics(extractor).items()}
    recompute_statistics(extractor, images)
    measured = {name: value.clone() for name, value in running_statistics(extractor).items()}
    extractor.load_state_dict(kept, strict=False)
    return measured


def move_statistics(
    extractor: Backbone,
    old_state: Mapping[str, Tensor],
    statistics: Mapping[str, Tensor],
    batches: Sequence[Tensor],
    *,
    wide: Wide = False,
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Addition C: carry an earlier task's statistics from `old_state` to the present weights.

    The images may be of any task. Whatever shift and scaling the first batch shows at a layer's
    input between the old weights and the new is applied to that layer's statistics, first layer
    first.

    Returns:
        The moved statistics; the images' features under the old weights and statistics; and their
        features under the new. With no `statistics`, each extractor uses its own buffers.
    """
    before: dict[str, Moments] = {}
    moved = {name: value.clone() for name, value in statistics.items()}

    def move(name: str, moments: Moments) -> None:
        (old_mean, old_variance), (new_mean, new_variance) = before[name], moments
        ratio = (new_variance + _TINY) / (old_variance + _TINY)
        mean, variance = f"{name}.running_mean", f"{name}.running_var"
        moved[mean].copy_(new_mean - (old_mean - statistics[mean]) * ratio.sqrt())
        moved[variance].copy_(ratio * statistics[variance])

    old = _run(extractor, {**old_state, **statistics}, batches, before.__setitem__, wide)
    new = _run(extractor, moved, batches, move if statistics else lambda *_: None, wide)
    return moved, old, new


def blend_statistics(
    extractor: Backbone, old_state: Mapping[str, Tensor], images: Tensor, own_share: float
) -> None:
    """Addition C for one shared set: blend the extractor's statistics with `old_state`'s, moved."""
    own = running_statistics(extractor)
    if own:
        old = {name: old_state[name] for name in own}
        for name, moved in move_statistics(extractor, old_state, old, [images])[0].items():
            own[name].copy_(moved.lerp(own[name], own_share))


@torch.no_grad()
def _run(
    extractor: Backbone,
    state: Mapping[str, Tensor],
    batches: Sequence[Tensor],
    observe: Callable[[str, Moments], None],
    wide: Wide = False,
) -> Tensor:
    """Features under `state`.

    On the first batch, `observe` sees each BatchNorm's input moments before that layer acts.
    """
    features = partial(extractor.under, state, wide=wide)
    with measuring(extractor):
        with watching(batch_norms(extractor), lambda name, x: observe(name, _moments(x))):
            first = features(batches[0])
        return torch.cat([first, *map(features, batches[1:])])


def _moments(activations: Tensor) -> Moments:
    # BatchNorm's kernel finds them several times faster than torch.var_mean on the CPU.
    mean, variance = activations.new_zeros(2, activations.shape[1])
    F.batch_norm(activations, mean, variance, training=True, momentum=1.0)
    return mean, variance
