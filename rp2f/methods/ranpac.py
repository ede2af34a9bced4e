"""RanPAC: McDonnell et al., "Random Projections and Pre-trained Models ...", NeurIPS 2023.

Departure: task 1 trains our low-rank adapters, with their recipe, where the authors choose among
AdaptFormer, SSF and prompts.
"""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.declaration import IMMUTABLE, Positive, Range, Share
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.maths.regression import best_ridge
from rp2f.methods.fused_adapters import Adapting
from rp2f.networks import TensorStore


class RanPAC(Adapting):
    """Adapt on the first task alone. Then solve a ridge regression on randomly widened features."""

    name = "ranpac"
    revision = 2

    def __init__(
        self,
        width: Annotated[int, Range(0, 2**15), IMMUTABLE] = 10_000,
        adapt: bool = True,
        rank: Annotated[int, Range(1, 256), IMMUTABLE] = 16,
        lr: Positive = 5e-4,
        patch_share: Share = 0.5,
    ) -> None:
        """
        Args:
            width: The number of random features. 0 uses the backbone's features as they are.
            adapt: False leaves the backbone as it is on the first task too.
            rank: The rank of each layer's adapter.
            lr: Adam's rate.
            patch_share: The share of an image's patches that a ViT's adapters see in each step.
        """
        super().__init__(rank, lr, patch_share)
        self.width, self.adapt = width, adapt
        self.ridge = TensorStore()  # the projection, the sums of hh' and yh', and the solved weight

    def should_adapt(self, task: int, counts: Sequence[int]) -> bool:
        return self.adapt and task == 0

    def widened(self, features: Tensor, projection: Tensor) -> Tensor:
        return (features @ projection).relu() if self.width else features

    @torch.no_grad()
    def end_task(self, lesson: Lesson) -> None:
        if self.adapts(lesson):
            self.adapters.fold_into(self.layers(), 1.0)
        held, drawn = self.ridge.read(), torch.randn(self.extractor.features, self.width)
        projection = held.get("projection", drawn).to(lesson.device)
        every = LessonFeatures.of_all(self.extractor, lesson)
        wide, targets = self.widened(every.extracted().float(), projection), F.one_hot(every.labels)
        gram = wide.T @ wide + held.get("gram", 0)
        sums = torch.cat([held.get("sums", wide[:0]), targets.T.float() @ wide])

        order = torch.randperm(len(wide), generator=lesson.generator)
        penalty = best_ridge(wide[order], targets[order], share=0.8)
        penalised = gram.diagonal_scatter(gram.diagonal() + penalty)
        weight = torch.linalg.solve(penalised, sums.T).T
        self.ridge.write({"projection": projection, "gram": gram, "sums": sums, "weight": weight})

    def forward(self, images: Tensor) -> Tensor:
        if not (held := self.ridge.read()):  # the first task is not over yet
            return super().forward(images)
        features = self.extractor.forward_with({}, images)
        return F.linear(self.widened(features, held["projection"]), held["weight"])
