"""The peak of a product of two diagonal Gaussians (RP2F, Eq. 11)."""

from collections.abc import Mapping

import torch
from torch import Tensor


def new_shares(
    old_importance: Mapping[str, Tensor], new_importance: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return how much of each fused weight comes from the new one; 0 where neither matters."""
    shares = {}
    for name, new in new_importance.items():
        total = old_importance[name] + new
        shares[name] = torch.where(total == 0, 0, new / total)
    return shares


def fuse(
    old: Mapping[str, Tensor], new: Mapping[str, Tensor], shares: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The importance-weighted mean of two sets of weights, given their `new_shares`."""
    return {name: torch.lerp(old[name], new[name], share) for name, share in shares.items()}
