"""SimpleCIL: Zhou et al., "Revisiting Class-Incremental Learning with Pre-Trained Models", 2024."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.options import Pooling
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.methods.baselines import Frozen


class SimpleCIL(Frozen):
    """Choose the class whose mean feature has the largest cosine."""

    name = "simplecil"
    revision = 1
    default_readout = "native"

    def end_task(self, lesson: Lesson) -> None:
        every = LessonFeatures.of_all(self.extractor, lesson)
        set_to_class_means([self.heads[lesson.task]], every)

    def forward(self, images: Tensor) -> Tensor:
        return self.heads(self.extractor.forward_with({}, images, Pooling(unit_length=True)))


@torch.no_grad()
def set_to_class_means(heads: Sequence[nn.Linear], sample: LessonFeatures) -> None:
    """Set each sampled class's weights to its normalised mean feature, and all biases to 0."""
    classes, labels = sample.labels.unique(return_inverse=True)
    means = F.normalize(F.one_hot(labels).T.double() @ sample.extracted())
    weights = torch.cat([head.weight for head in heads])
    weights[classes] = means.to(weights)
    for head, own in zip(heads, weights.split([each.out_features for each in heads]), strict=True):
        head.weight.copy_(own)
        head.bias.zero_()
