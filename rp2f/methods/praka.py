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
from rp2f.methods.pass_ import PASS, TEMPERATURE


class PRAKA(PASS):
    """PASS, but a plain head learns from the rotations' head, and means mix with new features."""

    name = "praka"
    outputs_per_class = 4

    def __init__(
        self,
        prototype_weight: NonNegative = 15.0,
        distillation_weight: NonNegative = 15.0,
        **options: Any,
    ) -> None:
        """
        Args:
            prototype_weight: The weight of the loss on features sampled for the old classes.
            distillation_weight: The weight of the features' drift, a norm over the whole batch.
        """
        super().__init__(prototype_weight, distillation_weight, **options)

    def class_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        rotations = features.shape[1]
        joint = self.rotation_heads(features.flatten(0, 1)).view(len(labels), rotations, -1, 4)
        plain = self.heads(features[:, 0])
        matching = joint.detach().diagonal(dim1=1, dim2=3)  # output 4c + r of rotation r
        terms = [
            self.joint_cross_entropy(joint, labels),
            self.cross_entropy(plain / TEMPERATURE, labels),
            divergence(matching.mean(dim=2), plain),
        ]
        return torch.stack(terms).sum()

    def augment_means(self, means: Tensor, features: Tensor) -> Tensor:
        partners = features[torch.randint(len(features), (len(means),))]
        chance, side = torch.rand(2, len(means), 1, device=means.device)
        share = (chance * math.pi / 2).sin().square()  # Beta(0.5, 0.5)
        share = torch.where(share > 0.6, 0.6 * share, share)
        return means + torch.where(side < 0.5, share, -share) * (partners - means)
