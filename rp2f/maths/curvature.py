"""Diagonal estimates of how much a loss depends on each weight.

An estimator takes the loss as a function of named weights and a batch, the weights at which to
measure, and some batches. It returns one non-negative tensor for each of those weights.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]
Loss = Callable[[Weights, Tensor, Tensor], Tensor]
Batches = Sequence[tuple[Tensor, Tensor]]

# Per-image gradients are taken for as many images at once as fit in this many numbers.
_GRADIENT_BUDGET = 2**26


def gradient(loss: Loss, weights: Weights, batches: Batches) -> dict[str, Tensor]:
    """The absolute gradient of a batch's mean loss x the root of its size, averaged over batches.

    Near a minimum that gradient is the images' noise, which the root makes alike for any size.
    """
    leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    totals = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for images, labels in batches:
        with torch.enable_grad():
            value = loss(leaves, images, labels)
        if value.requires_grad:  # it does not if the network never uses these weights
            parts = torch.autograd.grad(value, list(leaves.values()), materialize_grads=True)
            for name, part in zip(leaves, parts, strict=True):
                totals[name] += part.abs() * len(labels) ** 0.5
    return {name: total / len(batches) for name, total in totals.items()}


def perturbation(loss: Loss, weights: Weights, batches: Batches, shift: float) -> dict[str, Tensor]:
    """Each layer's `gradient` with that layer alone shifted (RP2F, Eq. 13).

    At a minimum this is proportional to the row sums of the layer's Hessian. As in the authors'
    code, it is not divided by the shift. A layer is the weights whose names differ only after the
    last dot.
    """
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, weight in weights.items():
        layers[name.rpartition(".")[0]][name] = weight

    def with_others_unshifted(layer: Weights, images: Tensor, labels: Tensor) -> Tensor:
        return loss({**weights, **layer}, images, labels)

    importance: dict[str, Tensor] = {}
    for layer in layers.values():
        shifted = {name: weight + shift for name, weight in layer.items()}
        importance |= gradient(with_others_unshifted, shifted, batches)
    return importance


def fisher(
    loss: Loss, weights: Weights, batches: Iterable[tuple[Tensor, Tensor]]
) -> dict[str, Tensor]:
    """The mean over images of each image's squared gradient: the diagonal empirical Fisher."""
    per_image = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
    chunk = _images_at_once(weights, gradients=1)
    totals = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    seen = 0
    for images, labels in batches:
        seen += len(labels)
        for x, y in zip(images.split(chunk), labels.split(chunk), strict=True):
            for name, parts in per_image(dict(weights), x[:, None], y[:, None]).items():
                totals[name] += parts.square().sum(dim=0)
    return {name: total / seen for name, total in totals.items()}


def sensitivity(
    outputs: Callable[[Weights, Tensor], Tensor],
    count: int,
    weights: Weights,
    batches: Iterable[Tensor],
) -> dict[str, Tensor]:
    """The mean over images of each image's absolute gradient, as in MAS (Aljundi et al., 2018).

    `outputs` gives `count` numbers for a batch of one image, and they share its forward pass.
    Each result has the shape [count, *weight.shape].
    """
    per_image = torch.func.vmap(torch.func.jacrev(outputs), in_dims=(None, 0))
    totals = {name: weight.new_zeros(count, *weight.shape) for name, weight in weights.items()}
    seen = 0
    for images in batches:
        seen += len(images)
        for x in images.split(_images_at_once(weights, count)):
            for name, parts in per_image(dict(weights), x[:, None]).items():
                totals[name] += parts.abs().sum(dim=0)
    return {name: total / seen for name, total in totals.items()}


def stability(main: Tensor, sides: Tensor) -> Tensor:
    """MUC's delta: e where the side classifiers' importances [K, ...] equal the main one's.

    It falls towards 0 as they scatter around it.
    """
    relative = (sides - main) / (main + 2.2e-16)  # first, as small gaps' squares would underflow
    return (1 - relative.square().mean(dim=0).sqrt()).exp()


def _images_at_once(weights: Weights, gradients: int) -> int:
    numbers = gradients * sum(weight.numel() for weight in weights.values())
    return max(1, min(64, _GRADIENT_BUDGET // numbers))
