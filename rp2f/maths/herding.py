"""Choosing the images that stand best for a class (Rebuffi et al., 2017)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def herd(features: Tensor, count: int) -> Tensor:
    """Choose up to `count` rows greedily, keeping their mean closest to the mean of all rows.

    Features are scaled to unit length. Any prefix of the result is the answer for a smaller count.
    """
    features = F.normalize(features)
    mean, lengths = features.mean(dim=0), features.square().sum(dim=1)
    missing, chosen = torch.zeros_like(mean), []
    for _ in range(min(count, len(features))):
        missing += mean
        chosen.append(best := (lengths - 2 * features @ missing).argmin())
        lengths[best] = torch.inf
        missing -= features[best]
    return torch.stack(chosen)
