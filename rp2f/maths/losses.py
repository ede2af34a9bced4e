"""Loss terms."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F


def robustness_prior(features: Tensor) -> Tensor:
    """The mean squared dot product between different images' standardised features.

    This is RP2F's Eq. 18 as its authors compute it. For [N, D] features it is (D - 1)² times the
    mean squared correlation between images, which overflows float16, so autocast is suspended.
    """
    count = len(features)
    features = _wide(features)
    if count < 2:
        return features.new_zeros(())
    with torch.autocast(features.device.type, enabled=False):
        variance, mean = torch.var_mean(features, dim=1, keepdim=True)
        standard = (features - mean) * torch.rsqrt(variance + 1e-8)
        pairs = (standard @ standard.T).triu(diagonal=1)
        return pairs.square().sum() / (count * (count - 1) / 2)


def quadratic_penalty(
    weights: Mapping[str, Tensor], anchor: Mapping[str, Tensor], importance: Mapping[str, Tensor]
) -> Tensor:
    """The sum of importance x (weight - anchor)², with no factor of a half."""
    terms = [(value * (weights[n] - anchor[n]).square()).sum() for n, value in importance.items()]
    return torch.stack(terms).sum()


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The cross-entropy between softened logits [..., classes], averaged over all other axes.

    It is not multiplied by the squared temperature.
    """
    soft_labels = (_wide(teacher).detach() / temperature).softmax(dim=-1)
    return -(soft_labels * (_wide(student) / temperature).log_softmax(dim=-1)).sum(dim=-1).mean()


def divergence(target: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(target) ‖ softmax(logits)), summed over the classes and averaged over images."""
    log_p, log_q = (_wide(each).log_softmax(dim=1) for each in (target, logits))
    return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


def discrepancy(logits: Tensor) -> Tensor:
    """MUC's D for [classifiers, N, classes]: the mean absolute gap in probability of each pair."""
    probabilities = _wide(logits).softmax(dim=-1)
    gaps = (probabilities[:, None] - probabilities[None]).abs().mean(dim=(2, 3))
    return gaps.triu(diagonal=1).sum()


def _wide(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
