"""Fitting a task's head to an extractor that stays as it is: additions A and B."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.maths.calibration import cross_validated, temperature
from rp2f.maths.regression import logistic
from rp2f.methods.base import Method
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Recipe

L2 = 1e-4


def head_losses(extractor: nn.Module, head: nn.Module, batch: Batch) -> Losses:
    """Cross-entropy whose gradient reaches only the head."""
    with torch.no_grad():
        features = extractor(batch.images)
    return {"head": F.cross_entropy(head(features), batch.labels)}


def head_warmup(method: Method, lesson: Lesson, recipe: Recipe, lr: float | None) -> Phase:
    """Addition A: one epoch for the new head alone, so the extractor never fits a random one."""
    head = method.heads[lesson.task]
    losses = partial(head_losses, method.extractor, head)
    return Phase(
        method, lesson, recipe, losses=losses, groups=[(head, lr)], name="warm-up", epochs=1
    )


@torch.no_grad()
def solve_head(head: nn.Linear, features: Tensor, labels: Tensor, l2: float = L2) -> None:
    """Addition B: fit the head to convergence, and scale it so that its softmax is calibrated."""

    def logits_of(kept: Tensor, held: Tensor) -> Tensor:
        fitted = logistic(features[kept], labels[kept], head.out_features, l2)
        return F.linear(features[held], *fitted)

    unseen = cross_validated(logits_of, labels)
    scale = temperature(*unseen) if unseen else 1
    weight, bias = logistic(features, labels, head.out_features, l2)
    head.weight.copy_(weight / scale)
    head.bias.copy_(bias / scale)
