"""Fitting a task's head to an extractor that stays as it is."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import Features
from rp2f.methods.base import Method
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Recipe


def head_losses(extractor: nn.Module, head: nn.Module, batch: Batch) -> Losses:
    """Cross-entropy whose gradient reaches only the head."""
    with torch.no_grad():
        features = extractor(batch.images)
    return {"head": F.cross_entropy(head(features), batch.labels)}


def head_warmup(method: Method, lesson: Lesson, recipe: Recipe, lr: float | None) -> Phase:
    """One epoch for the new head alone, so the extractor never fits a random one."""
    head = method.heads[lesson.task]
    losses = partial(head_losses, method.extractor, head)
    return Phase(
        method, lesson, recipe, losses=losses, groups=[(head, lr)], name="warm-up", epochs=1
    )


@torch.no_grad()
def point_at_means(head: nn.Linear, sample: Features) -> None:
    """Give each class the direction of its mean feature, and no bias."""
    head.weight.copy_(F.normalize(F.one_hot(sample.labels).T.double() @ sample.extracted()))
    head.bias.zero_()
