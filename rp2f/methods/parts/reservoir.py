"""A uniform sample of all training images so far (Vitter, 1985), and replay from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Groups, Method
from rp2f.methods.parts.exemplars import MemorySize, check_budget
from rp2f.networks import TensorStore


class Replayed(NamedTuple):
    images: Tensor
    labels: Tensor  # among all classes
    notes: Tensor  # what was stored with each image, such as logits, padded with its minimum


class Reservoir(TensorStore):
    """Holds unaugmented images, each with its label and a fixed row of numbers, its `notes`."""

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
            slots, taken = lesson.sent(torch.tensor([[*by_slot], [*by_slot.values()]]))
            held["images"][slots] = lesson.pixels(rows[taken])
            held["labels"][slots] = labels[taken]
            if notes is not None:
                held["notes"][slots] = notes[taken].detach().float()

    def draw(self, lesson: Lesson) -> Replayed:
        """Return a batch of distinct images, augmented afresh."""
        held = self.read()
        order = torch.randperm(self.filled, generator=lesson.generator)
        slots = lesson.sent(order[: lesson.batch_size])
        images = lesson.like_own(held["images"][slots])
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
