"""PRAKA: Shi and Ye, "Prototype Reminiscence and Augmented Asymmetric Knowledge Aggregation for
Non-Exemplar Class-Incremental Learning", ICCV 2023.

Departures: the authors start with half of all classes. Here the protocol sets the tasks and the
schedule.
"""

import math
from typing import Any

import torch
from torch import Tensor

from rp2f.config.declaration import NonNegative
from rp2f.maths.losses import divergence
from rp2f.methods.prototypes.prototypical import TEMPERATURE, Prototypical


class PRAKA(Prototypical):
    """A plain head learns from the rotations' head, and old means lean on the new features."""

    name = "praka"
    outputs_a_class = 4

    def __init__(
        self,
        prototype_weight: NonNegative = 15.0,
        distillation_weight: NonNegative = 15.0,
        **options: Any,
    ) -> None:
        """
        Args:
            prototype_weight: The weight of the loss on old classes' imagined features.
            distillation_weight: The weight of the features' drift, a norm over the whole batch.
        """
        super().__init__(prototype_weight, distillation_weight, **options)

    def fit(self, features: Tensor, labels: Tensor) -> Tensor:
        return torch.stack(self.terms(features, labels)).sum()

    def terms(self, features: Tensor, labels: Tensor) -> list[Tensor]:
        rotations = features.shape[1]
        joint = self.rotation_heads(features.flatten(0, 1)).view(len(labels), rotations, -1, 4)
        plain = self.heads(features[:, 0])
        matching = joint.detach().diagonal(dim1=1, dim2=3)  # output 4c + r of rotation r
        return [
            self.joint_cross_entropy(joint, labels),
            self.cross_entropy(plain / TEMPERATURE, labels),
            divergence(matching.mean(dim=2), plain),
        ]

    def imagine(self, means: Tensor, features: Tensor) -> Tensor:
        partners = features[torch.randint(len(features), (len(means),))]
        chance, side = torch.rand(2, len(means), 1, device=means.device)
        share = (chance * math.pi / 2).sin().square()  # Beta(0.5, 0.5)
        share = torch.where(share > 0.6, 0.6 * share, share)
        return means + torch.where(side < 0.5, share, -share) * (partners - means)
