"""An implicit step under a quadratic penalty, which is stable however strong the penalty is."""

from collections.abc import Mapping

from torch import Tensor, nn


def step_implicitly(network: nn.Module, importance: Mapping[str, Tensor], scale: float) -> None:
    """Shrink the gradients so that SGD uses the penalty's gradient at the step's end point.

    `scale` is the learning rate times the penalty's weight.
    """
    for name, weight in network.named_parameters():
        if weight.grad is not None:
            weight.grad /= 1 + 2 * scale * importance[name]
