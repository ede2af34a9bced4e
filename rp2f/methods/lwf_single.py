"""LwF (Li and Hoiem, "Learning without Forgetting", ECCV 2016), in the form that MUC builds on."""

from typing import Literal

import torch
from torch import Tensor

from rp2f.config.declaration import Positive
from rp2f.data.batches import Lesson
from rp2f.maths.losses import distillation
from rp2f.methods.base import Findings, Losses
from rp2f.methods.muc import Regulariser
from rp2f.networks import TensorStore
from rp2f.networks.classifiers import Classifiers, Stack
from rp2f.networks.normalisation import eval_mode
from rp2f.results.record import SOFT_LABELS

_ANALYSED_IMAGES = 1000


class LwFSingle(Regulariser):
    """Distil every classifier from the previous model, with one softmax over all old classes."""

    name, name_with_sides = "lwf-single", "muc-lwf"
    trains_old_heads = True

    def __init__(
        self,
        temperature: Positive = 2.0,
        side_tasks: Literal["all", "last"] = "all",
        teacher_statistics: Literal["batch", "running"] = "batch",
    ) -> None:
        """
        Args:
            temperature: Softens both networks' logits.
            side_tasks: Whose side classifiers are distilled: `all` old tasks', as in MUC's
                supplement, or the `last` one's, as in its authors' code.
            teacher_statistics: What the previous model's BatchNorm layers use in training. The
                authors' code has `batch`.
        """
        super().__init__()
        self.temperature = temperature
        self.side_tasks = side_tasks
        self.teacher_statistics = teacher_statistics
        self.old_extractor = TensorStore()  # both are empty between tasks
        self.old_classifiers = TensorStore()

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return the mean distillation loss between logits [classifiers, N, classes]."""
        return distillation(student, teacher, self.temperature)

    def begin_task(self, model: Classifiers, lesson: Lesson) -> None:
        self.old_extractor.write(model.extractor.state_dict())
        self.old_classifiers.write(model.stack(range(lesson.task))._asdict())

    def losses(
        self, model: Classifiers, images: Tensor, features: Tensor, cross_entropy: Tensor
    ) -> Losses:
        task = len(model.main) - 1
        teacher = self._teacher(model, images, self.teacher_statistics == "batch")
        student = model.stack(range(task))(features)
        known = student.shape[2]
        old_share = known / (known + model.main[task].out_features)
        losses = {
            "cross_entropy": (1 - old_share) * cross_entropy,
            "distillation": old_share * self.distance(student[:1], teacher[:1]),
        }
        if model.sides:
            last = model.main[task - 1].out_features
            classes = slice(None) if self.side_tasks == "all" else slice(-last, None)
            sides = self.distance(student[1:, :, classes], teacher[1:, :, classes])
            losses["side_distillation"] = old_share * sides
        return losses

    def end_task(self, model: Classifiers, lesson: Lesson) -> Findings:
        findings = {}
        if model.sides and lesson.task:
            images = lesson.plain(lesson.balanced(_ANALYSED_IMAGES))
            logits = torch.cat([self._teacher(model, x, False) for x in images], dim=1)
            soft = (logits / self.temperature).softmax(dim=2)
            findings[SOFT_LABELS] = (soft[1:] - soft[0]).abs().sum(dim=2).mean(dim=1).tolist()
        self.old_extractor.write({})
        self.old_classifiers.write({})
        return findings

    @torch.no_grad()
    def _teacher(self, model: Classifiers, images: Tensor, batch_statistics: bool) -> Tensor:
        state = self.old_extractor.read()
        if batch_statistics:  # such a pass would overwrite the stored running statistics
            state |= {n: state[n].clone() for n, _ in model.extractor.named_buffers() if n in state}
        with eval_mode(model.extractor, batch_statistics=batch_statistics):
            return Stack(**self.old_classifiers.read())(model.extractor.forward_with(state, images))
