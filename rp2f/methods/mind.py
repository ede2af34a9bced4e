"""MIND: Bonato et al., "MIND: Multi-Task Incremental Network Distillation", AAAI 2024.

The loss is the symmetric KL divergence of the authors' code, which their paper calls
Jensen-Shannon. Departures: the schedule is the protocol's, for the teacher too.
"""

from functools import partial

import torch
from torch import Tensor, nn

from rp2f.config.declaration import NonNegative, Positive
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import divergence
from rp2f.methods.base import Groups, Losses, Method, OptimizerFactory, Phase, Training
from rp2f.methods.parts.per_task import PerTask
from rp2f.methods.parts.teacher import Teacher
from rp2f.networks import TensorStore
from rp2f.networks.backbone import Backbone, require_trainable
from rp2f.networks.convolutions import convolutions

FREE = -1


class MIND(PerTask):
    """Train a whole new network on each task, and distil it into that task's share of weights."""

    name = "mind"
    cannot_learn_more = "its first run shares out all of the weights"

    def __init__(
        self, weight: NonNegative = 5.0, lr: Positive = 0.035, teacher_lr: Positive = 0.005
    ) -> None:
        """
        Args:
            weight: The weight of the divergence between student and teacher.
            lr: Adam's rate for the student.
            teacher_lr: Adam's rate for the teacher.
        """
        super().__init__()
        self.weight, self.lr, self.teacher_lr = weight, lr, teacher_lr
        self.owners = TensorStore()  # each weight's task; a free weight is zero
        self.teacher = Teacher()
        self.student = TensorStore()  # set aside while the extractor trains as the teacher

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.shared = self.layers = convolutions(backbone, self.name)

    def load_pretrained(self) -> None:
        super().load_pretrained()
        require_trainable(self.extractor, self.name)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        teaching = _TeacherTraining(self, lesson, factory.adam(self.teacher_lr))
        return [teaching, Training(self, lesson, factory.adam(self.lr))]

    def trained(self, lesson: Lesson) -> Groups:
        return Method.trained(self, lesson)

    @torch.no_grad()
    def begin_task(self, lesson: Lesson) -> None:
        owners = self.owners.read()
        for name, layer in self.layers.items():
            unowned = torch.full_like(layer.weight, FREE, dtype=torch.int32)
            owner = owners.get(name, unowned).flatten()
            free = (owner == FREE).nonzero()[:, 0]
            order = torch.randperm(len(free), generator=lesson.generator)
            owner[free[order[: len(owner) // lesson.task_count]]] = lesson.task
            owners[name] = owner.view(layer.weight.shape)
            layer.weight.mul_(owners[name] != FREE)
        self.owners.write(owners)
        self.student.write(self.extractor.state_dict())
        _reset(self.extractor)

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        logits = self.heads[lesson.task](self.extractor(batch.images))
        target = self.teacher(self.extractor, batch.images)
        symmetric = (divergence(target, logits) + divergence(logits, target)) / 2
        return {
            "cross_entropy": self.cross_entropy(logits, batch.labels),
            "distillation": self.weight * symmetric,
        }

    def before_step(self, phase: Training) -> None:
        """Zero the other weights' gradients, so a fresh Adam without decay never moves them."""
        for name, owner in self.owners.read().items():
            if (gradient := self.layers[name].weight.grad) is not None:
                gradient.masked_fill_(owner != phase.lesson.task, 0)

    def end_task(self, lesson: Lesson) -> None:
        self.teacher.discard()
        super().end_task(lesson)

    def state_of(self, task: int) -> dict[str, Tensor]:
        weights = self.student.read() or dict(self.extractor.named_parameters())
        known = {n: weights[n] * (owner <= task) for n, owner in self.owners.read().items()}
        return known | super().state_of(task)


class _TeacherTraining(Phase):
    method: MIND

    def __init__(self, method: MIND, lesson: Lesson, factory: OptimizerFactory) -> None:
        losses, groups = partial(Method.losses, method, lesson=lesson), method.trained(lesson)
        super().__init__(method, lesson, factory, losses=losses, groups=groups, name="teacher")

    def on_train_epoch_end(self) -> None:
        method, task = self.method, self.lesson.task
        if self.current_epoch + 1 == self.trainer.max_epochs:
            method.teacher.copy(method.extractor, method.heads, [task])
            method.extractor.load_state_dict(method.student.read())
            method.student.write({})
            _reset(method.heads[task])


def _reset(network: nn.Module) -> None:
    for layer in network.modules():
        if callable(reset := getattr(layer, "reset_parameters", None)):
            reset()
