"""How much the current task depends on each weight of a feature extractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f import replicas
from rp2f.data.batches import Batch, Lesson
from rp2f.errors import require_range
from rp2f.maths import curvature
from rp2f.networks.normalisation import measuring, normaliser_weights


@dataclass
class Importance:
    """How importance is estimated.

    Args:
        estimator: `one-pass` reads all layers' absolute gradients at once. `perturbation` shifts
            one layer at a time, as the paper does, at one pass a layer. `fisher` squares per-image
            gradients. `identity` weighs all tasks equally.
        batches: How many augmented batches are measured.
        batch_size: Images in each of them, or fewer if they are larger than 64x64.
        shift: The paper's eta, by which `perturbation` shifts a layer's weights.
        floor: Added to every estimate.
    """

    estimator: Literal["one-pass", "perturbation", "fisher", "identity"] = "one-pass"
    batches: int = 2
    batch_size: int = 512
    shift: float = 1e-3
    floor: float = 1e-6

    def __post_init__(self) -> None:
        require_range("method.importance.batches", self.batches, at_least=1)
        require_range("method.importance.batch_size", self.batch_size, at_least=2)
        require_range("method.importance.shift", self.shift, above=0)
        require_range("method.importance.floor", self.floor, at_least=0)

    def estimate(self, extractor: nn.Module, head: nn.Module, lesson: Lesson) -> dict[str, Tensor]:
        """An importance for each of the extractor's parameters, which are left as they are.

        Normalisation scales and shifts get 1, so that fusion averages them over the tasks.
        """
        weights = {name: weight.detach() for name, weight in extractor.named_parameters()}
        importance = {name: torch.ones_like(weight) for name, weight in weights.items()}
        if self.estimator != "identity":
            size = min(self.batch_size, lesson.largest_batch)
            batches = list(islice(lesson.augmented(size), self.batches))
            for name, value in self._measure(extractor, head, weights, batches).items():
                importance[name] = value + self.floor
            replicas.copy_first(importance.values())
        return importance

    @torch.no_grad()
    def _measure(
        self,
        extractor: nn.Module,
        head: nn.Module,
        weights: dict[str, Tensor],
        batches: Sequence[Batch],
    ) -> dict[str, Tensor]:
        skipped = normaliser_weights(extractor)
        measured = {name: weight for name, weight in weights.items() if name not in skipped}
        state = weights | {name: buffer.clone() for name, buffer in extractor.named_buffers()}

        def loss(changed: curvature.Weights, images: Tensor, labels: Tensor) -> Tensor:
            features = torch.func.functional_call(extractor, {**state, **changed}, images)
            return F.cross_entropy(head(features), labels)

        # An image has a gradient of its own only if it is normalised without its batch.
        with measuring(extractor, batch_statistics=self.estimator != "fisher"):
            if self.estimator == "fisher":
                return curvature.fisher(loss, measured, batches)
            if self.estimator == "perturbation":
                return curvature.perturbation(loss, measured, batches, self.shift)
            return curvature.gradient(loss, measured, batches)
