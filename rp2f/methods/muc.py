"""MUC: Liu et al., "More Classifiers, Less Forgetting", ECCV 2020.

docs/muc.md lists where its supplement and its authors' code disagree, and which we follow.
"""

from dataclasses import replace
from typing import Annotated, Any

import torch
from torch import nn

from rp2f.config.declaration import (
    IMMUTABLE,
    Range,
)
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import discrepancy
from rp2f.methods.base import Findings, Method, Training
from rp2f.methods.optimizers import Groups, OptimizerFactory
from rp2f.methods.parts.exemplars import Balancing, Exemplars, Memory, check_budget
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.regularisers.base import Regulariser
from rp2f.networks.backbone import Backbone
from rp2f.networks.classifiers import Classifiers
from rp2f.networks.network import Heads
from rp2f.networks.normalisation import eval_mode


class MUC(Method):
    """Hold the extractor steady by a regulariser, for the main and for some side classifiers."""

    def __init__(
        self,
        regulariser: Regulariser,
        sides: Annotated[int, Range(0, 64), IMMUTABLE] = 3,
        side_epoch_share: Annotated[float, Range(above=0, at_most=100)] = 0.4,
        exemplars: Exemplars = Exemplars(),  # noqa: B008 (jsonargparse reads its defaults here)
        **options: Any,
    ) -> None:
        """
        Args:
            regulariser: MAS or LwFSingle.
            sides: K, the side classifiers for each task. 0 is the regulariser alone.
            side_epoch_share: Their epochs, as a share of a task's.
            exemplars: Old images to keep, if any.
        """
        super().__init__()
        self.name = regulariser.name_with_sides if sides else regulariser.name
        self.needs_unrelated = sides > 0
        self.regulariser = regulariser
        self.side_count = sides
        self.side_epoch_share = side_epoch_share
        self.exemplars = exemplars
        self.memory = Memory(exemplars)

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.exemplars.budget", self.exemplars.budget, classes, image_size)

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        sides = [Heads(backbone.features) for _ in range(self.side_count)]
        self.sides = nn.ModuleList(sides)
        self.model = Classifiers(backbone, self.heads, sides)

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        for heads in self.model.sides:
            heads.add(classes)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        phases: list[Phase] = [MainClassifier(self, lesson, factory)]
        if self.exemplars.budget and lesson.task:
            phases.append(Balancing(self, lesson, factory, self.memory))
        if self.side_count:
            phases.append(SideClassifiers(self, lesson, factory))
        return phases

    def trained(self, lesson: Lesson) -> Groups:
        old = self.model.heads(range(lesson.task)) if self.regulariser.trains_old_heads else []
        return [(nn.ModuleList([self.extractor, self.heads[lesson.task], *old]), None)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.task:
            self.regulariser.begin_task(self.model, lesson)

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """The cross-entropy is over the new task's classes alone."""
        features = self.extractor(batch.images)
        cross_entropy = self.cross_entropy(self.heads[lesson.task](features), batch.labels)
        if not lesson.task:
            return {"cross_entropy": cross_entropy}
        return self.regulariser.losses(self.model, batch.images, features, cross_entropy)

    def before_step(self, phase: Training) -> None:
        if phase.lesson.task:
            self.regulariser.before_step(self.model, phase.rate)

    def end_task(self, lesson: Lesson) -> Findings:
        """Phase 3."""
        if self.exemplars.budget:
            self.memory.shrink(self.columns(lesson.task).stop)
        findings = self.regulariser.end_task(self.model, lesson)
        return findings


class MainClassifier(Training):
    """Phase 1: the extractor and the new main head learn the task, under the regulariser."""

    method: MUC

    def on_train_epoch_end(self) -> None:
        method, lesson = self.method, self.lesson
        if method.exemplars.budget and self.current_epoch + 1 == self.trainer.max_epochs:
            method.memory.add(lesson, method.extractor, method.columns(lesson.task).start)


class SideClassifiers(Phase):
    """Phase 2: the new side heads learn the task, and to disagree on unrelated images."""

    method: MUC

    def __init__(self, method: MUC, lesson: Lesson, factory: OptimizerFactory) -> None:
        super().__init__(
            method,
            lesson,
            replace(factory.unscheduled(), decay_at=(0.5, 0.75, 0.875)),
            losses=self.side_losses,
            groups=[(nn.ModuleList(method.model.heads([lesson.task])[1:]), None)],
            name="side",
            share=method.side_epoch_share,
        )

    def on_train_epoch_start(self) -> None:
        self.unrelated = self.lesson.unrelated_batches()

    def side_losses(self, batch: Batch) -> Losses:
        model = self.method.model
        with torch.no_grad(), eval_mode(model.extractor):
            features = model.extractor(torch.cat([batch.images, next(self.unrelated)]))
        own, unrelated = model.stack([self.lesson.task])(features)[1:].chunk(2, dim=1)
        fits = [self.method.cross_entropy(logits, batch.labels) for logits in own]
        return {"side_cross_entropy": torch.stack(fits).sum(), "agreement": -discrepancy(unrelated)}
