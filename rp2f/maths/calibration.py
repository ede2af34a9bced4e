"""Temperature scaling (Guo et al., 2017) from training images alone."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.maths.regression import logistic

_FOLDS = 5
_ENOUGH = 500  # held-out rows in all
_MOST = 5000  # held-out rows in one fold


def calibrated_logistic(
    features: Tensor, labels: Tensor, classes: int, l2: float
) -> tuple[Tensor, Tensor]:
    """Fit `logistic`, and scale it so that its softmax is calibrated."""

    def logits_of(kept: Tensor, held: Tensor) -> Tensor:
        return F.linear(features[held], *logistic(features[kept], labels[kept], classes, l2))

    unseen = cross_validated(logits_of, labels)
    scale = temperature(*unseen) if unseen else 1
    weight, bias = logistic(features, labels, classes, l2)
    return weight / scale, bias / scale


def cross_validated(
    logits_of: Callable[[Tensor, Tensor], Tensor], labels: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Return logits of rows that the classifier was not fitted to, and those rows' labels.

    `logits_of(kept, held)` fits to one set of rows and answers for another. Folds are stratified,
    and only as many are run as give enough rows. A class's first row is never held out, so the
    result is None if no class has two.
    """
    order = labels.argsort(stable=True)
    rank = torch.empty_like(labels)
    rows = torch.arange(len(labels), device=labels.device)
    rank[order] = rows - torch.searchsorted(labels[order], labels[order])
    logits: list[Tensor] = []
    truths: list[Tensor] = []
    for fold in range(_FOLDS):
        is_held = (rank > 0) & (rank % _FOLDS == fold)
        held = is_held.nonzero().flatten()
        held = held[:: len(held) // _MOST + 1]
        if len(held) and sum(map(len, truths)) < _ENOUGH:
            logits.append(logits_of((~is_held).nonzero().flatten(), held))
            truths.append(labels[held])
    return (torch.cat(logits), torch.cat(truths)) if logits else None


def temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that makes the labels most likely.

    As in Platt (1999), one imagined mistake, here the mean of each row's best wrong class, keeps a
    few flawless answers from passing for certainty.
    """
    wrong = logits.scatter(1, labels[:, None], -torch.inf).argmax(dim=1)
    doubt = 1 / (len(labels) + 2)
    rows = torch.arange(len(labels))
    target = ((1 - doubt) * logits[rows, labels] + doubt * logits[rows, wrong]).mean()
    low, high = -7.0, 14.0
    for _ in range(40):  # the loss is convex in 1/T, and flat where the expected logit is `target`
        middle = (low + high) / 2
        scaled = F.softmax(logits / math.exp(middle), dim=1)
        too_sure = (scaled * logits).sum(dim=1).mean() > target
        low, high = (middle, high) if too_sure else (low, middle)
    return math.exp(low)
