"""A lesson's unaugmented features, on which heads are solved."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.networks.backbone import Backbone, Wide
from rp2f.networks.normalisation import measuring

_MOST_NUMBERS = 2**25


@dataclass(frozen=True)
class Features:
    """Features of the lesson's images: of all, or of a sample of each class if they are many."""

    extractor: Backbone
    lesson: Lesson
    wide: Wide
    rows: Tensor

    @classmethod
    def of(cls, extractor: Backbone, lesson: Lesson, *, wide: Wide) -> "Features":
        width = extractor.features + extractor.appended(wide)
        rows = lesson.balanced(_MOST_NUMBERS // max(width, lesson.classes))
        return cls(extractor, lesson, wide, rows)

    @property
    def labels(self) -> Tensor:
        return self.lesson.labels[self.rows].cpu()

    @torch.no_grad()
    def under(self, state: Mapping[str, Tensor]) -> Tensor:
        """In float64 on the CPU, with `state` in place of the extractor's own tensors."""
        with measuring(self.extractor):
            batches = self.lesson.plain(self.rows)
            parts = [self.extractor.under(state, x, wide=self.wide).cpu() for x in batches]
        return torch.cat(parts).double()
