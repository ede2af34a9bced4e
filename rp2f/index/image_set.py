"""Labelled images, in memory or decoded whenever they are needed."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rp2f.errors import InputError
from rp2f.index.classes import Renaming, labels_among
from rp2f.index.digests import PIXELS, of_pixels

MAX_RESIDENT_BYTES = 2**31
_MAX_THREADS = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Like `map`, but in as many threads as torch may use, and with few results buffered."""
    threads, remaining = min(torch.get_num_threads(), _MAX_THREADS), iter(items)
    with ThreadPoolExecutor(threads) as pool:
        while shares := [s for _ in range(threads) if (s := list(islice(remaining, 8)))]:
            for results in pool.map(lambda share: list(map(function, share)), shares):
                yield from results


@dataclass(frozen=True)
class LazyImages:
    """Stands in for a uint8 tensor of `shape` [N, H, W, 3], by computing the rows asked for."""

    image: Callable[[int], np.ndarray]
    shape: tuple[int, ...]
    lost: set[int] = field(default_factory=set)  # the rows whose files are gone, and so are blank

    def __getitem__(self, rows: Tensor) -> Tensor:
        images = np.empty((len(rows), *self.shape[1:]), dtype=np.uint8)
        for index, image in enumerate(in_threads(self.image, rows.tolist())):
            images[index] = image
        return torch.from_numpy(images)


class ChainedImages:
    """Stands in for the images of several sets, one after another."""

    def __init__(self, parts: Sequence["ImageSet"]) -> None:
        self.parts, self.starts = parts, [0, *accumulate(map(len, parts))]
        self.shape: tuple[int, ...] = (self.starts[-1], *parts[0].source.shape[1:])

    def __getitem__(self, rows: Tensor) -> Tensor:
        images = torch.empty(len(rows), *self.shape[1:], dtype=torch.uint8)
        for part, start in zip(self.parts, self.starts, strict=False):
            if (own := (rows >= start) & (rows < start + len(part))).any():
                images[own] = part.source[part.rows[rows[own] - start]]
        return images

    @property
    def lost(self) -> list[int]:
        lost = torch.cat([part.lost(torch.arange(len(part))) for part in self.parts])
        return lost.nonzero().flatten().tolist()


Pixels = Tensor | LazyImages | ChainedImages  # uint8 [N, H, W, 3]


@dataclass(frozen=True)
class ImageSet:
    """A view of some `rows` of a `source` of images. Each label is a position in `classes`."""

    source: Pixels
    rows: Tensor
    labels: Tensor
    classes: list[str]
    source_digests: Tensor | None = None
    source_names: Sequence[str] | None = None

    @classmethod
    def of(cls, source: Pixels, labels: Tensor, classes: list[str]) -> "ImageSet":
        return cls(source, torch.arange(len(labels)), labels, classes)

    @classmethod
    def joined(cls, sets: Sequence["ImageSet"]) -> "ImageSet":
        classes = [*dict.fromkeys(chain(*(each.classes for each in sets)))]
        parts = [each.select(classes) for each in sets if len(each)]
        if len(parts) < 2:
            return parts[0] if parts else cls.empty(classes)
        labels, digests = (torch.cat([getattr(p, n) for p in parts]) for n in ("labels", "digests"))
        names = [*chain(*(part.names for part in parts))]
        return cls(ChainedImages(parts), torch.arange(len(labels)), labels, classes, digests, names)

    @classmethod
    def empty(cls, classes: Sequence[str]) -> "ImageSet":
        none = torch.empty(0, dtype=torch.long)
        return cls(torch.empty(0, 0, 0, 3), none, none, list(classes), none.view(0, 2))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, positions: Tensor) -> Tensor:
        """Return these images. One whose file is lost is replaced by the next of its class."""
        positions = positions.cpu()
        images = self.source[self.rows[positions]]
        for index in self.lost(positions).nonzero().flatten().tolist():
            position = int(positions[index])
            peers = (self.labels == self.labels[position]).nonzero().flatten()
            if not len(peers := peers[~self.lost(peers)]):
                name = self.classes[self.labels[position]]
                raise InputError(f"Every image of the class {name!r} is gone since the run began.")
            images[index] = self[peers[[int((peers < position).sum()) % len(peers)]]][0]
        return images

    def remaining(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return those of these images whose files are not lost, and their positions."""
        images, there = self.source[self.rows[positions]], ~self.lost(positions)
        return images[there], positions[there]

    @property
    def images(self) -> Tensor:
        return self[torch.arange(len(self))]

    @property
    def digests(self) -> Tensor:
        assert self.source_digests is not None
        return self.source_digests[self.rows]

    @property
    def keys(self) -> Tensor:
        """The digests of the images' pixels, which identify them in the image index."""
        return self.digests[:, PIXELS]

    @property
    def names(self) -> list[str]:
        names = self.source_names
        return [names[row] if names else f"image {row + 1}" for row in self.rows.tolist()]

    @property
    def size(self) -> tuple[int, int]:
        return self.source.shape[1], self.source.shape[2]

    @property
    def fits_in_memory(self) -> bool:
        return len(self) * self.size[0] * self.size[1] * 3 <= MAX_RESIDENT_BYTES

    def counts(self) -> dict[str, int]:
        """Return the number of images of each class."""
        counts = torch.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def with_digests(self) -> "ImageSet":
        """Compute missing digests. The pixels' digest also stands in for that of the file."""
        if self.source_digests is not None:
            return self
        digests = torch.zeros(self.source.shape[0], 2, dtype=torch.long)
        for rows in self.rows.split(256):
            digests[rows] = torch.tensor([[of_pixels(x)] for x in self.source[rows].numpy()])
        return replace(self, source_digests=digests)

    def select(self, classes: Sequence[str], rename: Renaming = str) -> "ImageSet":
        """Return the images of the named classes, relabelled in that order."""
        labels = labels_among(classes, map(rename, self.classes))[self.labels]
        return replace(self, labels=labels, classes=list(classes)).take(labels >= 0)

    def split_by_position(self, share: float) -> tuple["ImageSet", "ImageSet"]:
        """Hold out a share of every class, and return the rest and that share.

        This suits data that never grows. A class's name seeds the choice, so it is the same in
        every run and beside any other classes. A class of two gives each part one image.
        """
        held = torch.zeros(len(self), dtype=torch.bool)
        for label, name in enumerate(self.classes):
            seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:4])
            members = (self.labels == label).nonzero().flatten()
            count = min(max(1, round(share * len(members))), len(members) - 1)
            held[members[np.random.RandomState(seed).permutation(len(members))[:count]]] = True
        return self.take(~held), self.take(held)

    def take(self, chosen: Tensor) -> "ImageSet":
        """Return the images at some positions, or under a mask."""
        return replace(self, rows=self.rows[chosen], labels=self.labels[chosen])

    def lost(self, positions: Tensor) -> Tensor:
        """Mark those of these images whose files have gone missing or changed."""
        lost = () if isinstance(self.source, Tensor) else self.source.lost
        return torch.isin(self.rows[positions], torch.tensor([*lost], dtype=torch.long))
