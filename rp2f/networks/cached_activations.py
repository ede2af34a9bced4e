"""The outputs of a ViT's lower half, which are computed once because adapters never change it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import torch
from torch import Tensor

from rp2f.networks.backbone import Backbone
from rp2f.networks.halves import VitHalves
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.precision import full_float32

_MOST_NUMBERS = 2**28


class _UpperVit(Backbone):
    """A ViT's upper half. It takes tokens in place of images, and its weights keep their names."""

    def __init__(self, halves: VitHalves, image_size: Sequence[int], features: int) -> None:
        super().__init__(features)
        self.network, self.split = halves.vit, halves
        self.patch_grid = halves.vit.patch_embed.dynamic_feat_size(image_size)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.split.upper(tokens)

    def forward_intermediates(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        vit, outputs = self.network, [tokens]
        for block in self.split.upper_blocks:
            outputs.append(block(outputs[-1]))
        outputs = [*map(vit.norm, outputs)]
        maps = [x[:, vit.num_prefix_tokens :].mT.unflatten(2, self.patch_grid) for x in outputs]
        return vit.forward_head(outputs[-1]), maps


@dataclass(frozen=True)
class CachedActivations:
    outputs: Tensor
    upper: _UpperVit

    @classmethod
    @torch.no_grad()
    def of(cls, encoder: Backbone, batches: Iterator[Tensor], count: int) -> Self | None:
        """Encode `count` images. Return None if the encoder cannot be cut or they are too many."""
        images, halves = next(batches), encoder.halves()
        if not isinstance(halves, VitHalves):
            return None
        with eval_mode(encoder), full_float32():
            first = halves.lower(images)
            if first[0].numel() * count > _MOST_NUMBERS:
                return None
            outputs = first.new_empty(count, *first.shape[1:])
            parts = chain([first], map(halves.lower, batches))
            for place, part in zip(outputs.split(len(first)), parts, strict=True):
                place.copy_(part)
        return cls(outputs, _UpperVit(halves, images.shape[2:], encoder.features))

    def reaches(self, grids: Sequence[int]) -> bool:
        """Whether the cache and the upper half give all the maps that these grids pool."""
        return not any(grids[len(self.upper.split.upper_blocks) + 1 :])
