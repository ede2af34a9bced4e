"""An extractor with its main classifier and any side classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.networks.backbone import Backbone
from rp2f.networks.network import Heads


class Stack(NamedTuple):
    """Linear classifiers over the same classes: [classifiers, classes, features], and biases."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Return logits [classifiers, N, classes], from one matrix product."""
        logits = F.linear(features, self.weight.flatten(0, 1), self.bias.flatten())
        return logits.unflatten(1, self.bias.shape).transpose(0, 1)


@dataclass(frozen=True)
class Classifiers:
    """A view of modules that a method owns. The main classifier always comes first."""

    extractor: Backbone
    main: Heads
    sides: Sequence[Heads]

    def heads(self, tasks: Sequence[int]) -> list[nn.Linear]:
        return [heads[task] for heads in (self.main, *self.sides) for task in tasks]

    def stack(self, tasks: Sequence[int]) -> Stack:
        """Stack all classifiers, each over the classes of these tasks."""
        heads, shape = self.heads(tasks), (1 + len(self.sides), -1)
        return Stack(
            torch.cat([head.weight for head in heads]).unflatten(0, shape),
            torch.cat([head.bias for head in heads]).unflatten(0, shape),
        )
