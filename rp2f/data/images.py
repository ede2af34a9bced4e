"""Labelled images, in memory or decoded whenever they are needed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

MAX_RESIDENT_BYTES = 2**31
_MAX_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` over the cores that torch may use, with few results waiting at a time."""
    threads, remaining = min(torch.get_num_threads(), _MAX_THREADS), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while shares := [s for _ in range(threads) if (s := list(islice(remaining, 8)))]:
            for results in pool.map(lambda share: list(map(function, share)), shares):
                yield from results


@dataclass(frozen=True)
class OnDemand:
    """Stands in for a uint8 tensor of `shape` [N, H, W, 3], by computing the rows asked for."""

    image: Callable[[int], np.ndarray]
    shape: tuple[int, ...]

    def __getitem__(self, rows: Tensor) -> Tensor:
        images = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        for index, image in enumerate(in_threads(self.image, rows.tolist())):
            images[index] = image
        return torch.from_numpy(images)


@dataclass(frozen=True)
class ImageSet:
    """Some `rows` of a `source` of uint8 [N, H, W, 3]. Each label is a position in `classes`."""

    source: Tensor | OnDemand
    rows: Tensor
    labels: Tensor
    classes: list[str]

    @classmethod
    def of(cls, source: Tensor | OnDemand, labels: Tensor, classes: list[str]) -> "ImageSet":
        return cls(source, torch.arange(len(labels)), labels, classes)

    @classmethod
    def empty(cls, classes: Sequence[str]) -> "ImageSet":
        return cls.of(torch.empty(0, 0, 0, 3), torch.empty(0, dtype=torch.long), list(classes))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, positions: Tensor) -> Tensor:
        return self.source[self.rows[positions.cpu()]]

    @property
    def images(self) -> Tensor:
        return self.source[self.rows]

    @property
    def size(self) -> tuple[int, int]:
        return self.source.shape[1], self.source.shape[2]

    @property
    def fits_in_memory(self) -> bool:
        return len(self) * self.size[0] * self.size[1] * 3 <= MAX_RESIDENT_BYTES

    def counts(self) -> dict[str, int]:
        """The number of images of each class."""
        counts = torch.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def select(self, classes: Sequence[str]) -> "ImageSet":
        """The images of the named classes, relabelled in that order."""
        position = {name: label for label, name in enumerate(classes)}
        known = torch.tensor([position.get(name, -1) for name in self.classes], dtype=torch.long)
        labels = known[self.labels]
        return replace(self, labels=labels, classes=list(classes)).take(labels >= 0)

    def split(self, share: float) -> tuple["ImageSet", "ImageSet"]:
        """What remains after holding out a share of every class, and that share.

        A class's name seeds the choice, so it is the same in every run and beside any other
        classes. Each part gets at least one image of a class of two.
        """
        held = torch.zeros(len(self), dtype=torch.bool)
        for label, name in enumerate(self.classes):
            seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])
            members = (self.labels == label).nonzero().flatten()
            count = min(max(1, round(share * len(members))), len(members) - 1)
            held[members[np.random.RandomState(seed).permutation(len(members))[:count]]] = True
        return self.take(~held), self.take(held)

    def take(self, chosen: Tensor) -> "ImageSet":
        """The images at some positions, or under a mask."""
        return replace(self, rows=self.rows[chosen], labels=self.labels[chosen])
