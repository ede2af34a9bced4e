"""Fitting a task's head to an extractor that stays as it is: additions A and B."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.maths.regression import logistic
from rp2f.methods.base import Method
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Recipe
from rp2f.networks.normalisation import measuring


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
def solve_head(extractor: nn.Module, head: nn.Linear, lesson: Lesson, l2: float = 1e-4) -> None:
    """Addition B: fit the head to convergence on the features of the unaugmented images."""
    with measuring(extractor):
        features = torch.cat([extractor(batch.images) for batch in lesson.plain()])
    weight, bias = logistic(features, lesson.labels, head.out_features, l2)
    head.weight.copy_(weight)
    head.bias.copy_(bias)
