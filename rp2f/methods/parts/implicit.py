"""A step under a quadratic penalty that no weight of the penalty makes swing."""

from collections.abc import Mapping

from torch import Tensor, nn


def step_implicitly(network: nn.Module, importance: Mapping[str, Tensor], scale: float) -> None:
    """Shrink the gradients so that SGD takes the penalty's at the point where the step ends.

    `scale` is the learning rate times the penalty's weight.
    """
    for name, weight in network.named_parameters():
        if weight.grad is not None:
            weight.grad /= 1 + 2 * scale * importance[name]
