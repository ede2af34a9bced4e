"""What PASS and PRAKA share."""

import torch
from torch import Tensor

from rp2f.config.declaration import (
    NonNegative,
    Positive,
)
from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.methods.base import Method
from rp2f.methods.optimizers import Groups, OptimizerFactory
from rp2f.methods.parts.teacher import Teacher
from rp2f.methods.phase import Losses, Phase
from rp2f.networks.backbone import Backbone
from rp2f.networks.network import Heads
from rp2f.networks.store import TensorStore

TEMPERATURE = 0.1
_WEIGHT_DECAY = 2e-4


class Prototypical(Method):
    """Learn each class in four rotations, hold the features, and rehearse the class means."""

    revision = 2
    head_temperature = TEMPERATURE
    cannot_distribute = "its distillation is a norm over the whole batch"
    outputs_a_class: int  # in `rotation_heads`

    def __init__(
        self, prototype_weight: NonNegative, distillation_weight: NonNegative, lr: Positive = 1e-3
    ) -> None:
        """
        Args:
            lr: Adam's rate.
        """
        super().__init__()
        self.prototype_weight, self.distillation_weight = prototype_weight, distillation_weight
        self.lr = lr
        self.teacher = Teacher()
        self.prototypes = TensorStore()  # each class's mean feature, and its mean variance

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        if image_size[0] != image_size[1]:
            raise InputError(f"{self.name} rotates images, so it needs a square --data.image_size.")

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.rotation_heads = Heads(backbone.features)

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.rotation_heads.add(self.outputs_a_class * classes)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        return super().phases(lesson, factory.adam(self.lr, _WEIGHT_DECAY))

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.extractor, None), (self.heads, None), (self.rotation_heads, None)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.task:
            self.teacher.copy(self.extractor, self.heads, range(lesson.task))

    def fit(self, features: Tensor, labels: Tensor) -> Tensor:
        """The loss on features [N, rotations, D] with labels [N] among all classes."""
        raise NotImplementedError

    def imagine(self, means: Tensor, features: Tensor) -> Tensor:
        """A feature of each of these old classes, given the batch's own."""
        raise NotImplementedError

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        images, known = rotated(batch.images), self.columns(lesson.task).start
        features = self.extractor(images).float()
        losses = {"cross_entropy": self.fit(features.unflatten(0, (-1, 4)), batch.labels + known)}
        if lesson.task:
            labels = torch.randint_like(batch.labels, known)
            imagined = self.imagine(self.prototypes.read()["means"][labels], features.detach())
            drift = features - self.teacher.features(self.extractor, images)
            losses["prototypes"] = self.prototype_weight * self.fit(imagined[:, None], labels)
            losses["distillation"] = self.distillation_weight * torch.linalg.vector_norm(drift)
        return losses

    def joint_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """For logits [N, rotations, classes, 4]: class y in rotation r is output 4y + r."""
        turns = torch.arange(logits.shape[1], device=labels.device)
        rows = (logits / TEMPERATURE).flatten(2).flatten(0, 1)
        return self.cross_entropy(rows, (4 * labels[:, None] + turns).flatten())

    def end_task(self, lesson: Lesson) -> None:
        sample = LessonFeatures.of(self.extractor, lesson)
        features = sample.extracted().float()
        each = [features[sample.labels == label] for label in range(lesson.classes)]
        means = torch.stack([own.mean(dim=0) for own in each])
        variances = torch.stack([own.var(dim=0, correction=0).mean() for own in each])
        self.prototypes.append({"means": means, "variances": variances})
        self.teacher.discard()


def rotated(images: Tensor) -> Tensor:
    """Row 4i + r is image i after r quarter-turns."""
    turns = torch.stack([images.rot90(turn, dims=(2, 3)) for turn in range(4)], dim=1)
    return turns.flatten(0, 1).contiguous(memory_format=torch.channels_last)
