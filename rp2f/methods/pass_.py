"""PASS: Zhu et al., "Prototype Augmentation and Self-Supervision for Incremental Learning", 2021.

Departures: the authors start with half of all classes. Here the protocol sets the tasks and the
schedule.
"""

import torch
from torch import Tensor

from rp2f.config.declaration import NonNegative, Positive
from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.methods.base import Groups, Losses, OptimizerFactory, Phase
from rp2f.methods.parts.teacher import Distilling
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.network import Heads

TEMPERATURE = 0.1
_WEIGHT_DECAY = 2e-4


class PASS(Distilling):
    """Learn each class in four rotations, distil the features, and replay noisy class means."""

    name = "pass"
    revision = 2
    head_temperature = TEMPERATURE
    cannot_distribute = "its distillation is a norm over the whole batch"
    outputs_per_class = 3  # in `rotation_heads`; the unrotated image's is in `heads`, which predict

    def __init__(
        self,
        prototype_weight: NonNegative = 10.0,
        distillation_weight: NonNegative = 10.0,
        lr: Positive = 1e-3,
    ) -> None:
        """
        Args:
            prototype_weight: The weight of the loss on features sampled for the old classes.
            distillation_weight: The weight of the features' drift, a norm over the whole batch.
            lr: Adam's rate.
        """
        super().__init__()
        self.prototype_weight, self.distillation_weight = prototype_weight, distillation_weight
        self.lr = lr
        self.prototypes = TensorStore()  # each class's mean feature, and its mean variance

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        if image_size[0] != image_size[1]:
            raise InputError(f"{self.name} rotates images, so it needs a square --data.image_size.")

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.rotation_heads = Heads(backbone.features)

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.rotation_heads.add(self.outputs_per_class * classes)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        return super().phases(lesson, factory.adam(self.lr, _WEIGHT_DECAY))

    def trained(self, lesson: Lesson) -> Groups:
        return [*super().trained(lesson), (self.rotation_heads, None)]

    def class_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the loss on features [N, rotations, D] with labels [N] among all classes."""
        rows = features.flatten(0, 1)
        upright, turned = self.heads(rows), self.rotation_heads(rows).unflatten(1, (-1, 3))
        logits = torch.cat([upright[:, :, None], turned], dim=2)
        return self.joint_cross_entropy(logits.unflatten(0, features.shape[:2]), labels)

    def augment_means(self, means: Tensor, features: Tensor) -> Tensor:
        """Add noise to old classes' means, with the spread that the first task's classes had."""
        radius = self.prototypes.read()["variances"][self.columns(0)].mean().sqrt()
        return means + radius * torch.randn_like(means)

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        images, known = rotated(batch.images), self.columns(lesson.task).start
        features = self.extractor(images).float()
        by_image = features.unflatten(0, (-1, 4))
        losses = {"cross_entropy": self.class_loss(by_image, batch.labels + known)}
        if lesson.task:
            labels = torch.randint_like(batch.labels, known)
            old = self.augment_means(self.prototypes.read()["means"][labels], features.detach())
            drift = features - self.teacher.features(self.extractor, images)
            losses["prototypes"] = self.prototype_weight * self.class_loss(old[:, None], labels)
            losses["distillation"] = self.distillation_weight * torch.linalg.vector_norm(drift)
        return losses

    def joint_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Score logits [N, rotations, classes, 4], where class y in rotation r is output 4y + r."""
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
        super().end_task(lesson)


def rotated(images: Tensor) -> Tensor:
    """Return all four rotations: row 4i + r is image i after r quarter-turns."""
    turns = torch.stack([images.rot90(turn, dims=(2, 3)) for turn in range(4)], dim=1)
    return turns.flatten(0, 1).contiguous(memory_format=torch.channels_last)
