"""MUC: Liu et al., "More Classifiers, Less Forgetting", ECCV 2020.

docs/muc.md lists where its supplement and its authors' code disagree, and which we follow.
"""

from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor, nn

from rp2f.config.declaration import IMMUTABLE, Range
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import discrepancy
from rp2f.methods.base import Findings, Groups, Losses, Method, OptimizerFactory, Phase, Training
from rp2f.methods.parts.memory import Exemplars, Memory, check_budget
from rp2f.networks import Backbone
from rp2f.networks.classifiers import Classifiers
from rp2f.networks.network import Heads
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.statistics import recompute_statistics

_PROBE_IMAGES = 1000


class Regulariser(nn.Module):
    """Keeps the extractor from forgetting, with or without side classifiers."""

    name: str  # the method's name if it has no side classifiers
    name_with_sides: str
    trains_old_heads = False

    def begin_task(self, model: Classifiers, lesson: Lesson) -> None:
        """Called before every task but the first."""
        raise NotImplementedError

    def losses(
        self, model: Classifiers, images: Tensor, features: Tensor, cross_entropy: Tensor
    ) -> Losses:
        """Return the whole objective on every task but the first, given the new task's loss."""
        raise NotImplementedError

    def before_step(self, model: Classifiers, rate: float) -> None:
        """Change the gradients of those losses if needed. `rate` is the learning rate."""

    def end_task(self, model: Classifiers, lesson: Lesson) -> Findings:
        """Called after every task, when its side classifiers are trained."""
        raise NotImplementedError


class MUC(Method):
    """Regularise the extractor so that both the main and some side classifiers keep working."""

    def __init__(
        self,
        regulariser: Regulariser,
        sides: Annotated[int, Range(0, 64), IMMUTABLE] = 3,
        side_epoch_share: Annotated[float, Range(above=0, at_most=100)] = 0.4,
        exemplars: Exemplars = Exemplars(),  # noqa: B008 (jsonargparse reads its defaults here)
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
            phases.append(Balancing(self, lesson, factory))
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
        """Return the cross-entropy among the new task's classes, and the regulariser's terms."""
        features = self.extractor(batch.images)
        cross_entropy = self.cross_entropy(self.heads[lesson.task](features), batch.labels)
        if not lesson.task:
            return {"cross_entropy": cross_entropy}
        return self.regulariser.losses(self.model, batch.images, features, cross_entropy)

    def before_step(self, phase: Training) -> None:
        if phase.lesson.task:
            self.regulariser.before_step(self.model, phase.rate)

    def end_task(self, lesson: Lesson) -> Findings:
        """Phase 3: shrink the memory, and let the regulariser measure the finished task."""
        if self.exemplars.budget:
            self.memory.shrink(self.columns(lesson.task).stop)
        return self.regulariser.end_task(self.model, lesson)


class MainClassifier(Training):
    """Phase 1: the extractor and the new main head learn the task, under the regulariser."""

    method: MUC

    def on_train_epoch_end(self) -> None:
        method, lesson = self.method, self.lesson
        if method.exemplars.budget and self.current_epoch + 1 == self.trainer.max_epochs:
            method.memory.add(lesson, method.extractor, method.columns(lesson.task).start)


class Balancing(Phase):
    """Fine-tune the extractor and all main heads on the memory, with one softmax."""

    method: MUC

    def __init__(self, method: MUC, lesson: Lesson, factory: OptimizerFactory) -> None:
        super().__init__(
            method,
            lesson,
            replace(factory.unscheduled(), lr=factory.lr * method.exemplars.lr_factor, decay_at=()),
            losses=lambda b: {"balancing": method.cross_entropy(method(b.images), b.labels)},
            groups=[(method.extractor, None), (method.heads, None)],
            name="balancing",
            share=method.exemplars.epoch_share,
        )

    def training_data(self) -> Lesson:
        return self.method.memory.as_lesson(self.lesson)

    def on_train_epoch_end(self) -> None:
        # The rate never falls here, so BatchNorm's running averages end far behind the weights.
        if self.current_epoch + 1 == self.trainer.max_epochs:
            recompute_statistics(
                self.method.extractor, self.training_data().sample(_PROBE_IMAGES)[0]
            )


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
