"""Batches cut from images that stay on the device, if they fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.console import progress
from rp2f.data.augment import Augmentation, Normalisation
from rp2f.index.image_set import ChainedImages, ImageSet
from rp2f.networks.cached_activations import CachedActivations

_MOST_PIXELS = 1024 * 64 * 64


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor
    rows: Tensor  # which of its lesson's images these are


@dataclass(frozen=True)
class Lesson:
    """The training images that a method may see at one time: one task's, or several for `joint`.

    Labels count from the lesson's first class. Iterating gives this process's share of one epoch's
    batches. All other ways of reading it give every process the same images. All randomness comes
    from `generator`, which the task loop reseeds.
    """

    tasks: range
    images: Tensor | ImageSet
    labels: Tensor
    batch_size: int
    augmentation: Augmentation
    normalise: Normalisation
    generator: torch.Generator
    rank: int = 0
    processes: int = 1
    unrelated: ImageSet | None = None
    task_count: int = 1  # in the whole run
    untaught: int = 0  # the model's earlier tasks that had no lesson, which `tasks` do not count
    stages: range | None = (
        None  # its domains or windows, if all lessons are of the classes of task 0
    )
    streams: bool = False  # whether it is a window: in a stream's order, and cut at no boundary
    cached_activations: dict[object, CachedActivations] = field(
        default_factory=dict, init=False
    )  # by encoder

    @property
    def task(self) -> int:
        """The newest task, counted from 0."""
        return self.tasks[-1]

    @property
    def earlier(self) -> int:
        """How many tasks, domains or windows the method was taught before those that it holds."""
        return (self.stages or self.tasks).start

    @property
    def span(self) -> range:
        """Those that it holds, among the run's."""
        return range(self.earlier + self.untaught, self.number)

    @property
    def number(self) -> int:
        """The newest of them, as users count."""
        return (self.stages or self.tasks).stop + self.untaught

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def counts(self) -> list[int]:
        """The number of images of each class that has any."""
        return [*filter(None, self.labels.bincount().tolist())]

    @property
    def device(self) -> torch.device:
        return self.labels.device

    @property
    def largest_batch(self) -> int:
        """How many images a measurement may put through a network at once."""
        _, height, width, _ = self.pixels(torch.arange(1)).shape
        return largest_batch(height, width)

    def __len__(self) -> int:
        return len(batch_sizes(len(self.labels), self.batch_size, self.processes))

    def __iter__(self) -> Iterator[Batch]:
        # Lightning makes the iterator before an epoch is seeded; a generator draws only later.
        sizes = batch_sizes(len(self.labels), self.batch_size, self.processes)
        order = torch.arange(len(self.labels), device=self.device) if self.streams else None
        yield from self._batches(sizes, slice(self.rank, None, self.processes), order)

    def joined(self, old: "Lesson", classes: int) -> "Lesson":
        """With the images of this many earlier classes, from whose first all labels then count."""
        labels = torch.cat([self.labels + classes, old.labels])
        assert isinstance(old.images, Tensor)
        if isinstance(self.images, Tensor):
            return replace(old, images=torch.cat([self.images, old.images]), labels=labels)
        both = ChainedImages([self.images, ImageSet.of(old.images.cpu(), old.labels.cpu(), [])])
        names = [*map(str, range(classes)), *self.images.classes]
        return replace(old, images=ImageSet.of(both, labels.cpu(), names), labels=labels)

    def unrelated_batches(self) -> Iterator[Tensor]:
        """A batch of unrelated images for each of an epoch's own, treated in the same way.

        They are drawn afresh, and repeat only if they are fewer than the lesson's.
        """
        assert self.unrelated is not None
        have, need = len(self.unrelated), len(self.labels)
        rounds = [
            torch.randperm(have, generator=self.generator) for _ in range(math.ceil(need / have))
        ]
        for batch in replace(self, images=self.unrelated.take(torch.cat(rounds)[:need])):
            yield batch.images

    def augmented(self, size: int) -> Iterator[Batch]:
        """One shuffled, augmented pass in batches of `size`."""
        return self._batches(batch_sizes(len(self.labels), size), slice(None))

    def like_own(self, pixels: Tensor) -> Tensor:
        """Remembered uint8 images, augmented afresh and normalised."""
        draws = self.sent(self.augmentation.draw(len(pixels), self.generator))
        return self.normalise(self.augmentation.apply(pixels.contiguous(), draws))

    def plain(self, rows: Tensor) -> Iterator[Tensor]:
        """These images, unaugmented and in batches."""
        return (self.normalise(self.pixels(part)) for part in self.in_parts(rows))

    def in_parts(self, rows: Tensor) -> Iterator[Tensor]:
        parts = rows.split(self.batch_size)
        yield from progress(parts, len(parts), "Measuring features", "batches")

    def sample(self, count: int) -> list[Tensor]:
        """Up to `count` different unaugmented images, in as few batches as will do."""
        parts = self._order()[:count].split(self.largest_batch)
        return [self.normalise(self.pixels(part)) for part in parts]

    def balanced(self, most: int) -> Tensor:
        """Every row or, if they are more than `most`, about that many, fairly among the classes."""
        if len(self.labels) <= most:
            return torch.arange(len(self.labels), device=self.device)
        return torch.cat([rows[: max(2, most // self.classes)] for rows in self.rows_by_class()])

    def rows_by_class(self) -> list[Tensor]:
        """Each class's rows, shuffled."""
        order = self._order()
        labels = self.labels[order]
        return [order[labels == label] for label in range(self.classes)]

    def pixels(self, rows: Tensor) -> Tensor:
        """These images as uint8 [N, H, W, 3]."""
        return self.images[rows].to(self.device)

    def sent(self, tensor: Tensor) -> Tensor:
        """To the device, without waiting for the work that is queued there."""
        return tensor.to(self.device, non_blocking=True)

    def _order(self) -> Tensor:
        return torch.randperm(len(self.labels), generator=self.generator).to(self.device)

    def _batches(
        self, sizes: Sequence[int], share: slice, order: Tensor | None = None
    ) -> Iterator[Batch]:
        order = self._order() if order is None else order
        draws = self.augmentation.draw(len(order), self.generator).to(order.device)
        for chosen, drawn in zip(order.split(sizes), draws.split(sizes), strict=True):
            rows = chosen[share]
            images = self.augmentation.apply(self.pixels(rows), drawn[share])
            yield Batch(self.normalise(images), self.labels[rows], rows)


def largest_batch(height: int, width: int) -> int:
    return max(2, _MOST_PIXELS // (height * width))


def batch_sizes(count: int, size: int, processes: int = 1) -> list[int]:
    """Sizes that add up to `count`.

    A small remainder joins the batch before it: under a quarter of a batch, BatchNorm's gradients
    can be large enough to wreck the weights, and it cannot train on a single image at all.
    """
    full, rest = divmod(count, size)
    if full and rest < max(size / 4, 2 * processes):
        return [size] * (full - 1) + [size + rest]
    return [size] * full + [rest]
