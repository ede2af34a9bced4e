"""Extracting the features of unaugmented images: a lesson's, or any that are looked up by key."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from rp2f.config.options import PLAIN, Pooling
from rp2f.console import progress
from rp2f.data.batches import Lesson
from rp2f.index.image_index import positions
from rp2f.index.image_set import ImageSet
from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.precision import full_float32

_MOST_NUMBERS = 2**25
_MOST_REMEMBERED = 2**27
_CHUNK = 1024


@torch.no_grad()
def extract(
    network: nn.Module, encode: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
) -> Tensor:
    """Encode batches with `network` in evaluation mode and full float32, as all features are."""
    with eval_mode(network), full_float32():
        return torch.cat([encode(batch) for batch in batches])


@dataclass(frozen=True)
class LessonFeatures:
    """The features of some `rows` of a lesson, which `extracted` computes."""

    encoder: Backbone
    lesson: Lesson
    rows: Tensor
    pooling: Pooling = PLAIN

    @classmethod
    def of(cls, encoder: Backbone, lesson: Lesson, pooling: Pooling = PLAIN) -> "LessonFeatures":
        """Take all of the lesson's images or, if they are many, a sample of each class."""
        one = cls(encoder, lesson, torch.arange(1), pooling._replace(mirror=False))
        rows = lesson.balanced(_MOST_NUMBERS // max(one.extracted().shape[1], lesson.classes))
        return cls(encoder, lesson, rows, pooling)

    @property
    def labels(self) -> Tensor:
        return self.lesson.labels[self.rows]

    @classmethod
    def of_all(cls, encoder: Backbone, lesson: Lesson) -> "LessonFeatures":
        return cls(encoder, lesson, torch.arange(len(lesson.labels)))

    def extracted(self, state: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return float64 features on the device. `state` replaces the encoder's own tensors."""
        encoder, batches = self.encoder, self.lesson.plain(self.rows)
        kept = self.lesson.cached_activations.get(encoder)
        if kept and kept.reaches(self.pooling.grids) and not self.pooling.mirror:
            encoder = kept.upper
            batches = (kept.outputs[rows] for rows in self.lesson.in_parts(self.rows))
        encode = partial(encoder.forward_with, state or {}, pooling=self.pooling)
        return extract(self.encoder, encode, batches).double()


@dataclass
class FeatureLookup:
    """Looks up features by image key, and encodes the images whose features it lacks.

    Args:
        images: The images that can be encoded. A lost file is replaced by another of its class.
        encode: Turns uint8 [N, H, W, 3] images into features, by means of `network`.
        known: Pairs of keys and their features. Earlier pairs take precedence.
        remembered: If this is a list, the pairs that are encoded are cached in it.
    """

    images: ImageSet
    network: nn.Module
    encode: Callable[[Tensor], Tensor]
    batch_size: int = 32
    known: Sequence[tuple[Tensor, Tensor]] = ()
    remembered: list[tuple[Tensor, Tensor]] | None = None

    def including(self, keys: Tensor, features: Tensor) -> "FeatureLookup":
        return replace(self, known=[(keys, features), *self.known])

    def features_of(self, pixels: Tensor) -> Tensor:
        """Return the float32 features of uint8 [N, H, W, 3] images, on the CPU."""
        return extract(self.network, self.encode, [pixels]).float().cpu()

    def __call__(self, keys: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield chunks of positions in `keys`, with float32 features. Unknown keys get none."""
        wanted = torch.arange(len(keys))
        for known, features in [*self.known, *(self.remembered or ())]:
            rows = positions(keys[wanted], known)
            for part in filter(len, (rows >= 0).nonzero().flatten().split(_CHUNK)):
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
                chunk, done = wanted[done : done + len(features)], done + len(features)
                cache = self.remembered
                if cache is not None and sum(x.numel() for _, x in cache) < _MOST_REMEMBERED:
                    cache.append((keys[chunk], features))
                yield chunk, features
