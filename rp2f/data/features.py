"""A lesson's unaugmented features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import eval_mode

_MOST_NUMBERS = 2**25


@dataclass(frozen=True)
class Features:
    """Features of the lesson's images: of all, or of a sample of each class if they are many."""

    encoder: Backbone
    lesson: Lesson
    rows: Tensor
    grids: Sequence[int] = ()

    @classmethod
    def of(cls, encoder: Backbone, lesson: Lesson, grids: Sequence[int] = ()) -> "Features":
        width = cls(encoder, lesson, torch.arange(1), grids).extracted().shape[1]
        rows = lesson.balanced(_MOST_NUMBERS // max(width, lesson.classes))
        return cls(encoder, lesson, rows, grids)

    @property
    def labels(self) -> Tensor:
        return self.lesson.labels[self.rows].cpu()

    @torch.no_grad()
    def extracted(self, state: Mapping[str, Tensor] | None = None) -> Tensor:
        """In float64 on the CPU, with `state` in place of the encoder's own tensors."""
        with eval_mode(self.encoder):
            batches = self.lesson.plain(self.rows)
            parts = [self.encoder.forward_with(state or {}, x, self.grids).cpu() for x in batches]
        return torch.cat(parts).double()
