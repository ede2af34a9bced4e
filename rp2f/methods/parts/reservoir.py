"""A uniform sample of all the images that training has met (Vitter, 1985)."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.networks.store import TensorStore


class Replayed(NamedTuple):
    images: Tensor
    labels: Tensor  # among all classes
    notes: Tensor  # what was offered with them, padded with its least


class Reservoir(TensorStore):
    """Unaugmented images, each with its label and a row of numbers that never changes."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    @cached_property
    def _count(self) -> int:
        """A copy of `offered` on the host, so that no step waits for the device."""
        return int(self.get_buffer("offered"))

    @property
    def filled(self) -> int:
        return min(self.size, self._count)

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        super().write(tensors)
        vars(self).pop("_count", None)

    def open(self, lesson: Lesson, width: int = 0) -> None:
        """Make room for notes of this width."""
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

    def offer(
        self, lesson: Lesson, rows: Tensor, labels: Tensor, notes: Tensor | None = None
    ) -> None:
        """The n-th image ever offered takes a free slot, or any slot with probability size / n."""
        held = self.read()
        earlier = self._count + torch.arange(len(rows))
        chance = torch.rand(len(rows), generator=lesson.generator, dtype=torch.float64)
        places = torch.where(earlier < self.size, earlier, (chance * (earlier + 1)).long())
        taker = {slot: index for index, slot in enumerate(places.tolist()) if slot < self.size}
        self._count += len(rows)
        held["offered"] += len(rows)
        if taker:
            slots, taken = lesson.sent(torch.tensor([[*taker], [*taker.values()]]))
            held["images"][slots] = lesson.pixels(rows[taken])
            held["labels"][slots] = labels[taken]
            if notes is not None:
                held["notes"][slots] = notes[taken].detach().float()

    def draw(self, lesson: Lesson) -> Replayed:
        """A batch of different images, augmented afresh."""
        held = self.read()
        order = torch.randperm(self.filled, generator=lesson.generator)
        slots = lesson.sent(order[: lesson.batch_size])
        images = lesson.like_own(held["images"][slots])
        return Replayed(images, held["labels"][slots], held["notes"][slots])
