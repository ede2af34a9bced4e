"""Keeping old heads right while the features under them drift: addition D."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rp2f.maths.regression import ridge_towards_identity


@torch.no_grad()
def realign_heads(
    heads: Iterable[nn.Linear], old: Tensor, new: Tensor, shrinkage: float = 0.03
) -> None:
    """Fold into each head the affine map that best recovers `old` features from `new` ones."""
    weight, bias = ridge_towards_identity(new, old, shrinkage)
    for head in heads:
        own = head.weight.to(weight)
        head.bias.add_((own @ bias).to(head.bias))
        head.weight.copy_(own @ weight)
