"""Unaugmented features: of a lesson, or of photos that are asked for by their keys."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rp2f.console import progress
from rp2f.data.batches import Lesson
from rp2f.data.images import ImageSet
from rp2f.data.ledger import positions
from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.precision import full_float32
from rp2f.options.readout import PLAIN, Pooling

_MOST_NUMBERS = 2**25
_MOST_REMEMBERED = 2**27
_CHUNK = 1024


@dataclass(frozen=True)
class Features:
    """Features of the lesson's images: of all, or of a sample of each class if they are many."""

    encoder: Backbone
    lesson: Lesson
    rows: Tensor
    pooling: Pooling = PLAIN

    @classmethod
    def of(cls, encoder: Backbone, lesson: Lesson, pooling: Pooling = PLAIN) -> "Features":
        one = cls(encoder, lesson, torch.arange(1), pooling._replace(mirror=False))
        rows = lesson.balanced(_MOST_NUMBERS // max(one.extracted().shape[1], lesson.classes))
        return cls(encoder, lesson, rows, pooling)

    @property
    def labels(self) -> Tensor:
        return self.lesson.labels[self.rows]

    @classmethod
    def of_all(cls, encoder: Backbone, lesson: Lesson) -> "Features":
        return cls(encoder, lesson, torch.arange(len(lesson.labels)))

    @torch.no_grad()
    def extracted(self, state: Mapping[str, Tensor] | None = None) -> Tensor:
        """In float64 on the lesson's device, with `state` in place of the encoder's own tensors."""
        encoder, batches = self.encoder, self.lesson.plain(self.rows)
        if (
            (kept := self.lesson.midway.get(encoder))
            and kept.reaches(self.pooling.grids)
            and not self.pooling.mirror
        ):
            encoder = kept.upper
            batches = (kept.outputs[rows] for rows in self.lesson.in_parts(self.rows))
        with eval_mode(self.encoder), full_float32():
            parts = [encoder.forward_with(state or {}, inputs, self.pooling) for inputs in batches]
        return torch.cat(parts).double()


class Supply:
    """Gives a photo's features from those that are known, or else from its pixels."""

    def __init__(
        self, images: ImageSet, encode: Callable[[Tensor], Tensor], batch_size: int = 32
    ) -> None:
        """`encode` takes uint8 [N, H, W, 3]. A peer stands in for a photo whose file is lost."""
        self.images, self.encode, self.batch_size = images, encode, batch_size
        self.known: list[tuple[Tensor, Tensor]] = []  # keys, and their features

    def including(self, keys: Tensor, features: Tensor) -> "Supply":
        more = Supply(self.images, self.encode, self.batch_size)
        more.known = [(keys, features), *self.known]
        return more

    @torch.no_grad()
    def features_of(self, pixels: Tensor) -> Tensor:
        """Return the float32 features of uint8 [N, H, W, 3] images, on the CPU."""
        with full_float32():
            return self.encode(pixels).float().cpu()

    def __call__(self, keys: Tensor, *, remember: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """Positions among the keys, with their float32 features. Some may be missing."""
        wanted = torch.arange(len(keys))
        for known, features in [*self.known]:
            rows = positions(keys[wanted], known)
            for part in (rows >= 0).nonzero().flatten().split(_CHUNK):
                if len(part):
                    yield wanted[part], features[rows[part]]
            wanted = wanted[rows < 0]
        rows, order = positions(keys[wanted], self.images.keys).sort(stable=True)
        rows, wanted = rows[rows >= 0], wanted[order][rows >= 0]
        batches = [*filter(len, rows.split(self.batch_size))]
        done, waiting = 0, []
        for batch in progress(batches, len(batches), "Measuring features", "batches"):
            waiting.append(self.features_of(self.images[batch]))
            if batch is batches[-1] or sum(map(len, waiting)) >= _CHUNK:
                features, waiting = torch.cat(waiting), []
                own, done = wanted[done : done + len(features)], done + len(features)
                if remember and sum(each.numel() for _, each in self.known) < _MOST_REMEMBERED:
                    self.known.append((keys[own], features))
                yield own, features
