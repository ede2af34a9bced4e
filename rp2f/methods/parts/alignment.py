"""Keeping old heads right while the features under them drift: addition D."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rp2f.maths.regression import ridge_towards_identity


def drift_map(source: Tensor, target: Tensor, classes: int) -> Tensor:
    """From a task's features under one extractor to those under another.

    The fewer classes the task has, the less its drift says about that of others.
    """
    return ridge_towards_identity(source, target, pull=2 / classes)


@torch.no_grad()
def realign_heads(heads: Iterable[nn.Linear], old_from_new: Tensor) -> None:
    """Fold into each head the map that recovers the features which it was fitted on."""
    for head in heads:
        head.weight.copy_(head.weight.to(old_from_new) @ old_from_new)
