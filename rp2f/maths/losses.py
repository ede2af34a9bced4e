"""Loss terms."""

import torch
from torch import Tensor


def robustness_prior(features: Tensor) -> Tensor:
    """The mean squared dot product between different images' standardised features.

    This is RP2F's Eq. 18 as its authors compute it. For [N, D] features it is (D - 1)² times the
    mean squared correlation between images, which overflows float16, so autocast is suspended.
    """
    count = len(features)
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    if count < 2:
        return features.new_zeros(())
    with torch.autocast(features.device.type, enabled=False):
        variance, mean = torch.var_mean(features, dim=1, keepdim=True)
        standard = (features - mean) * torch.rsqrt(variance + 1e-8)
        pairs = (standard @ standard.T).triu(diagonal=1)
        return pairs.square().sum() / (count * (count - 1) / 2)
