"""Fitting a task's head to an extractor that stays as it is."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.methods.base import Method
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.methods.phase import Losses, Phase


def head_losses(method: Method, head: nn.Module, batch: Batch) -> Losses:
    """Cross-entropy whose gradient reaches only the head."""
    with torch.no_grad():
        features = method.extractor(batch.images)
    return {"head": method.cross_entropy(head(features), batch.labels)}


def head_alone(
    method: Method,
    lesson: Lesson,
    factory: OptimizerFactory,
    lr: float | None,
    name: str = "warm-up",
) -> Phase:
    """One epoch for the new head. After a warm-up, the extractor never fits a random one."""
    head = method.heads[lesson.task]
    losses, own = partial(head_losses, method, head), factory.unscheduled()
    return Phase(method, lesson, own, losses=losses, groups=[(head, lr)], name=name, epochs=1)


@torch.no_grad()
def point_at_means(head: nn.Linear, sample: LessonFeatures) -> None:
    """Give each of the sample's classes the direction of its mean feature, and no bias."""
    classes, labels = sample.labels.unique(return_inverse=True)
    means = F.normalize(F.one_hot(labels).T.double() @ sample.extracted())
    head.weight[classes] = means.to(head.weight)
    head.bias.zero_()
