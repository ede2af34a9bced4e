"""PASS: Zhu et al., "Prototype Augmentation and Self-Supervision for Incremental Learning", 2021.

Departures: the authors start with half of all classes. Here the protocol sets the tasks and the
schedule.
"""

from typing import Any

import torch
from torch import Tensor

from rp2f.config.declaration import NonNegative
from rp2f.methods.prototypes.prototypical import Prototypical


class PASS(Prototypical):
    """Old classes are their means plus noise, as wide as the first task's classes were."""

    name = "pass"
    outputs_a_class = 3  # the unrotated image's is in `heads`, which predict

    def __init__(
        self,
        prototype_weight: NonNegative = 10.0,
        distillation_weight: NonNegative = 10.0,
        **options: Any,
    ) -> None:
        """
        Args:
            prototype_weight: The weight of the loss on old classes' imagined features.
            distillation_weight: The weight of the features' drift, a norm over the whole batch.
        """
        super().__init__(prototype_weight, distillation_weight, **options)

    def fit(self, features: Tensor, labels: Tensor) -> Tensor:
        rows = features.flatten(0, 1)
        upright, turned = self.heads(rows), self.rotation_heads(rows).unflatten(1, (-1, 3))
        logits = torch.cat([upright[:, :, None], turned], dim=2)
        return self.joint_cross_entropy(logits.unflatten(0, features.shape[:2]), labels)

    def imagine(self, means: Tensor, features: Tensor) -> Tensor:
        radius = self.prototypes.read()["variances"][self.columns(0)].mean().sqrt()
        return means + radius * torch.randn_like(means)
