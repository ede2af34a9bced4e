"""Memories of old images: class-balanced exemplars, and a reservoir with its replay."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor

from rp2f.config.declaration import IMMUTABLE, Positive, Range
from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.index.image_set import MAX_RESIDENT_BYTES
from rp2f.maths.herding import herd
from rp2f.methods.base import Groups, Method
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


class Replayed(NamedTuple):
    images: Tensor
    labels: Tensor  # among all classes
    notes: Tensor  # what was stored with each image, such as logits, padded with its minimum


class Reservoir(TensorStore):
    """A uniform sample of all training images so far (Vitter, 1985).

    Each is kept unaugmented, with its label and a fixed row of numbers, its `notes`.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    @cached_property
    def _count(self) -> int:
        """The number of images seen. Caching it on the host saves waiting for the device."""
        return int(self.get_buffer("offered"))

    @property
    def filled(self) -> int:
        return min(self.size, self._count)

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        super().write(tensors)
        vars(self).pop("_count", None)

    def allocate(self, lesson: Lesson, width: int = 0) -> None:
        """Allocate the slots, or widen their notes to `width`."""
        pixels = lesson.pixels(torch.arange(1))
        held = self.read() or {
            "images": pixels.new_zeros(self.size, *pixels.shape[1:]),
            "labels": lesson.labels.new_zeros(self.size),
            "notes": torch.zeros(self.size, width, device=lesson.device),
            "offered": lesson.labels.new_zeros(()),
        }
        if more := width - (notes := held["notes"]).shape[1]:
            held["notes"] = torch.cat([notes, notes.amin(1, keepdim=True).expand(-1, more)], dim=1)
        self.write(held)

    def add(
        self, lesson: Lesson, rows: Tensor, labels: Tensor, notes: Tensor | None = None
    ) -> None:
        """Give the n-th image seen a free slot, or a random one with probability size / n."""
        held = self.read()
        earlier = self._count + torch.arange(len(rows))
        chance = torch.rand(len(rows), generator=lesson.generator, dtype=torch.float64)
        places = torch.where(earlier < self.size, earlier, (chance * (earlier + 1)).long())
        by_slot = {slot: index for index, slot in enumerate(places.tolist()) if slot < self.size}
        self._count += len(rows)
        held["offered"] += len(rows)
        if by_slot:
            slots, taken = lesson.to_device(torch.tensor([[*by_slot], [*by_slot.values()]]))
            held["images"][slots] = lesson.pixels(rows[taken])
            held["labels"][slots] = labels[taken]
            if notes is not None:
                held["notes"][slots] = notes[taken].detach().float()

    def draw(self, lesson: Lesson) -> Replayed:
        """Return a batch of distinct images, augmented afresh."""
        held = self.read()
        order = torch.randperm(self.filled, generator=lesson.generator)
        slots = lesson.to_device(order[: lesson.batch_size])
        images = lesson.augment(held["images"][slots])
        return Replayed(images, held["labels"][slots], held["notes"][slots])


class Rehearsal(Method):
    """Replay images from a reservoir, and train all heads under one softmax."""

    revision = 2
    scenarios = EVERY_SCENARIO
    cannot_distribute = "each device would fill a memory of its own"

    def __init__(self, memory: MemorySize = 500) -> None:
        """
        Args:
            memory: How many old images are kept. The checkpoint holds them too.
        """
        super().__init__()
        self.memory = Reservoir(memory)

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.memory", self.memory.size, 0, image_size)

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.extractor, None), (self.heads, None)]

    def begin_task(self, lesson: Lesson) -> None:
        self.memory.allocate(lesson)

    def labels(self, batch: Batch, lesson: Lesson) -> Tensor:
        """Return the batch's labels among all classes."""
        return batch.labels + self.columns(lesson.task).start

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        self.memory.add(lesson, batch.rows, self.labels(batch, lesson))
