"""A class-balanced memory of old images."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch

from rp2f.config.declaration import IMMUTABLE, Positive, Range
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.index.image_set import MAX_RESIDENT_BYTES
from rp2f.maths.herding import herd
from rp2f.networks import Backbone, TensorStore

MemorySize = Annotated[int, Range(at_least=2), IMMUTABLE]


@dataclass
class Exemplars:
    """Which old images are kept. The checkpoint holds them too.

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
    """Holds uint8 images, each class's best first, and their labels among all classes."""

    def __init__(self, options: Exemplars) -> None:
        super().__init__()
        self.options = options

    def add(self, lesson: Lesson, extractor: Backbone, known: int) -> None:
        """Add as many images of each new class as each of the `known` old classes may have."""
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
        """Drop each class's last images, until this many classes fit the budget."""
        held, quota = self.read(), self.options.budget // classes
        rows = torch.cat([(held["labels"] == c).nonzero()[:quota, 0] for c in range(classes)])
        self.write({key: value[rows] for key, value in held.items()})

    def as_lesson(self, lesson: Lesson) -> Lesson:
        """Return the lesson with the memory's images in place of its own."""
        held = {name: t.to(lesson.device).contiguous() for name, t in self.read().items()}
        tasks = range(lesson.task + 1)
        return replace(lesson, tasks=tasks, images=held["images"], labels=held["labels"])
