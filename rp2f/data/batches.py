"""A lesson's training images and their batches. The images stay on the device if they fit."""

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
    rows: Tensor  # the images' positions in their lesson


@dataclass(frozen=True)
class Lesson:
    """The training images that a method may see at one time: one task's, or several for `joint`.

    Labels count from the lesson's first class. In an update of `rp2f-adapters`, known classes may
    follow those of its `tasks`, which may then be none. Iterating gives this process's share of one
    epoch's batches. All other ways of reading it give every process the same images. All randomness
    comes from `generator`, which the task loop reseeds.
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
    task_count: int = 1  # the number of lessons in the whole run
    untaught: int = 0  # how many earlier tasks were added without training; `tasks` skips them
    stages: range | None = None  # its domains or windows, in scenarios that have a single task
    streams: bool = False  # whether it is a stream's window: unshuffled, and blind to boundaries
    repeated: int = 0  # how many of its teaching classes have trained the encoder before
    cached_activations: dict[object, CachedActivations] = field(default_factory=dict, init=False)

    @property
    def task(self) -> int:
        """The newest task, counted from 0."""
        return self.tasks.stop - 1

    @property
    def earlier(self) -> int:
        """The number of tasks, domains or windows that the method was taught before this lesson."""
        return (self.stages or self.tasks).start

    @property
    def span(self) -> range:
        """The lesson's tasks, domains or windows among all of the run's, `untaught` included."""
        return range(self.earlier + self.untaught, self.number)

    @property
    def number(self) -> int:
        """The number of the lesson's newest task, domain or window, counted from 1."""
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
        return max(2, _MOST_PIXELS // (height * width))

    def __len__(self) -> int:
        return len(batch_sizes(len(self.labels), self.batch_size, self.processes))

    def __iter__(self) -> Iterator[Batch]:
        # Lightning makes the iterator before an epoch is seeded; a generator draws only later.
        sizes = batch_sizes(len(self.labels), self.batch_size, self.processes)
        order = torch.arange(len(self.labels), device=self.device) if self.streams else None
        yield from self._batches(sizes, slice(self.rank, None, self.processes), order)

    def joined(self, old: "Lesson", classes: int) -> "Lesson":
        """Add the `old` images of this many earlier classes. The new labels follow the old."""
        labels = torch.cat([self.labels + classes, old.labels])
        assert isinstance(old.images, Tensor)
        if isinstance(self.images, Tensor):
            return replace(old, images=torch.cat([self.images, old.images]), labels=labels)
        both = ChainedImages([self.images, ImageSet.of(old.images.cpu(), old.labels.cpu(), [])])
        names = [*map(str, range(classes)), *self.images.classes]
        return replace(old, images=ImageSet.of(both, labels.cpu(), names), labels=labels)

    def unrelated_batches(self) -> Iterator[Tensor]:
        """Yield an augmented batch of unrelated images for each batch of an epoch.

        They are drawn afresh, and repeat only if they are fewer than the lesson's images.
        """
        assert self.unrelated is not None
        have, need = len(self.unrelated), len(self.labels)
        rounds = [torch.randperm(have, generator=self.generator) for _ in range(0, need, have)]
        for batch in replace(self, images=self.unrelated.take(torch.cat(rounds)[:need])):
            yield batch.images

    def augmented(self, size: int) -> Iterator[Batch]:
        """Make one shuffled, augmented pass in batches of `size`."""
        return self._batches(batch_sizes(len(self.labels), size), slice(None))

    def augment(self, pixels: Tensor) -> Tensor:
        """Augment and normalise uint8 images from a memory, as the lesson's own images are."""
        draws = self.to_device(self.augmentation.draw(len(pixels), self.generator))
        return self.normalise(self.augmentation.apply(pixels.contiguous(), draws))

    def plain(self, rows: Tensor) -> Iterator[Tensor]:
        """Yield these images in batches, normalised but not augmented."""
        return (self.normalise(self.pixels(part)) for part in self.in_parts(rows))

    def in_parts(self, rows: Tensor) -> Iterator[Tensor]:
        """Split rows into batches, with a progress bar."""
        parts = rows.split(self.batch_size)
        yield from progress(parts, len(parts), "Measuring features", "batches")

    def sample(self, count: int) -> list[Tensor]:
        """Return up to `count` random unaugmented images, in as few batches as possible."""
        parts = self._order()[:count].split(self.largest_batch)
        return [self.normalise(self.pixels(part)) for part in parts]

    def balanced(self, most: int) -> Tensor:
        """Return every row or, if there are over `most`, an equal share of that for each class."""
        if len(self.labels) <= most:
            return torch.arange(len(self.labels), device=self.device)
        return torch.cat([rows[: max(2, most // self.classes)] for rows in self.rows_by_class()])

    def rows_by_class(self) -> list[Tensor]:
        """Return each class's rows, shuffled."""
        order = self._order()
        labels = self.labels[order]
        return [order[labels == label] for label in range(self.classes)]

    def pixels(self, rows: Tensor) -> Tensor:
        """Return these images as uint8 [N, H, W, 3], on the device."""
        return self.images[rows].to(self.device)

    def to_device(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to the device, without waiting for the work that is queued there."""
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


def batch_sizes(count: int, size: int, processes: int = 1) -> list[int]:
    """Return batch sizes that add up to `count`.

    A small remainder joins the batch before it: under a quarter of a batch, BatchNorm's gradients
    can be large enough to wreck the weights, and it cannot train on a single image at all.
    """
    full, rest = divmod(count, size)
    if full and rest < max(size / 4, 2 * processes):
        return [size] * (full - 1) + [size + rest]
    return [size] * full + [rest]
