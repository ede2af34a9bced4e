"""A memory of old images, and the balanced fine-tuning that uses it."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch

from rp2f.config.declaration import (
    IMMUTABLE,
    Positive,
    Range,
)
from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.index.image_set import MAX_RESIDENT_BYTES
from rp2f.maths.herding import herd
from rp2f.methods.base import Method
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.methods.phase import Losses, Phase
from rp2f.networks.backbone import Backbone
from rp2f.networks.statistics import recompute_statistics
from rp2f.networks.store import TensorStore

_PROBE_IMAGES = 1000


@dataclass
class Exemplars:
    """Old images that are kept, in the checkpoint too.

    Args:
        budget: How many, over all classes. 0 keeps none, and MUC's authors keep 2,000.
        selection: `herding` keeps those whose mean feature is closest to their class's.
        epoch_share: The balanced fine-tuning's epochs, as a share of a task's.
        lr_factor: Its constant learning rate, as a multiple of the optimizer's.
    """

    budget: Annotated[int, Range(at_least=0), IMMUTABLE] = 0
    selection: Literal["random", "herding"] = "random"
    epoch_share: Annotated[float, Range(above=0, at_most=100)] = 0.15
    lr_factor: Positive = 0.1


def check_budget(key: str, budget: int, classes: int, image_size: tuple[int, int]) -> None:
    """Refuse a memory that is too large, or too small for an image of each of the `classes`."""
    if 0 < budget < classes:
        raise InputError(
            f"{key} is {budget}, which leaves some of the {classes} classes without an image."
        )
    if budget > (most := MAX_RESIDENT_BYTES // (3 * image_size[0] * image_size[1])):
        raise InputError(f"{key} can be {most:,} at most, at this image size.")


class Memory(TensorStore):
    """Images as uint8, the best of each class first. Labels count over all tasks."""

    def __init__(self, options: Exemplars) -> None:
        super().__init__()
        self.options = options

    def add(self, lesson: Lesson, extractor: Backbone, known: int) -> None:
        """Draw as many images of each new class as each of the `known` classes may have."""
        quota = self.options.budget // (known or lesson.classes)
        chosen = []
        for rows in lesson.rows_by_class():
            if self.options.selection == "herding":
                features = LessonFeatures(extractor, lesson, rows).extracted()
                rows = rows[herd(features, quota)]
            chosen.append(rows[:quota])
        rows = torch.cat(chosen)
        self.append({"images": lesson.pixels(rows), "labels": lesson.labels[rows] + known})

    def shrink(self, classes: int) -> None:
        """Come back within the budget."""
        held, quota = self.read(), self.options.budget // classes
        rows = torch.cat([(held["labels"] == c).nonzero()[:quota, 0] for c in range(classes)])
        self.write({key: value[rows] for key, value in held.items()})

    def as_lesson(self, lesson: Lesson) -> Lesson:
        """Its images, in place of the lesson's."""
        held = {name: t.to(lesson.device).contiguous() for name, t in self.read().items()}
        tasks = range(lesson.task + 1)
        return replace(lesson, tasks=tasks, images=held["images"], labels=held["labels"])


class Balancing(Phase):
    """Fine-tunes the extractor and all main heads on the memory, with one softmax."""

    method: Method

    def __init__(
        self, method: Method, lesson: Lesson, factory: OptimizerFactory, memory: Memory
    ) -> None:
        def losses(batch: Batch) -> Losses:
            return {"balancing": method.cross_entropy(method(batch.images), batch.labels)}

        super().__init__(
            method,
            lesson,
            replace(factory.unscheduled(), lr=factory.lr * memory.options.lr_factor, decay_at=()),
            losses=losses,
            groups=[(method.extractor, None), (method.heads, None)],
            name="balancing",
            share=memory.options.epoch_share,
        )
        self._as_lesson = memory.as_lesson  # as an attribute, a module would be saved twice

    def taught(self) -> Lesson:
        return self._as_lesson(self.lesson)

    def on_train_epoch_end(self) -> None:
        # The rate never falls here, so BatchNorm's running averages end far behind the weights.
        if self.current_epoch + 1 == self.trainer.max_epochs:
            recompute_statistics(self.method.extractor, self.taught().sample(_PROBE_IMAGES)[0])
