"""Images that have passed the lower half of an encoder, which a lesson does not change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.precision import full_float32

_MOST_NUMBERS = 2**28


@dataclass(frozen=True)
class CachedActivations:
    outputs: Tensor
    upper: Backbone  # it takes them in place of images, and its weights keep their names
    depth: int  # how many of the encoder's last maps it gives

    @classmethod
    @torch.no_grad()
    def of(
        cls, encoder: Backbone, batches: Iterator[Tensor], count: int
    ) -> "CachedActivations | None":
        """None if the encoder has no place to cut, or the outputs would be too large."""
        first = next(batches)
        if not (upper := encoder.upper_half(first.shape[2:])):
            return None
        with eval_mode(encoder), full_float32():
            parts = map(encoder.halves().lower, chain([first], batches))
            one = next(parts)
            if one[0].numel() * count > _MOST_NUMBERS:
                return None
            outputs = one.new_empty(count, *one.shape[1:])
            for place, part in zip(outputs.split(len(one)), chain([one], parts), strict=True):
                place.copy_(part)
            return cls(outputs, upper, len(upper.forward_intermediates(one[:1])[1]))

    def reaches(self, grids: Sequence[int]) -> bool:
        return not any(grids[self.depth :])
