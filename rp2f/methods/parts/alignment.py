"""Keeping an old head right while the features under it drift: addition D."""

import torch
from torch import Tensor, nn

from rp2f.maths.regression import ridge_towards_identity


@torch.no_grad()
def realign_head(head: nn.Linear, old: Tensor, new: Tensor, shrinkage: float = 0.03) -> None:
    """Fold into the head the affine map that best recovers `old` features from `new` ones."""
    weight, bias = ridge_towards_identity(new, old, shrinkage)
    head.bias.add_(head.weight @ bias)
    head.weight.copy_(head.weight @ weight)
