"""Adam-NSCL: Wang et al., "Training Networks in Null Space of Feature Covariance", CVPR 2021.

Departures: the schedule is the protocol's, and the heads have weight decay too.
"""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import NonNegative, Positive, Range
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.losses import quadratic_penalty
from rp2f.maths.projection import null_space_projector
from rp2f.methods.base import Groups, Losses, Method, OptimizerFactory, Phase, Training
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.convolutions import convolutions, observe_inputs, patches, weights_except
from rp2f.networks.normalisation import eval_mode

_WEIGHT_DECAY = 5e-5


class AdamNSCL(Method):
    """Project Adam's updates onto the directions that earlier tasks' inputs hardly have."""

    name = "adam-nscl"
    temporary = ("_before",)

    def __init__(
        self,
        ratio: Annotated[float, Range(at_least=1)] = 10.0,
        first_lr: Positive = 1e-4,
        lr: Positive = 5e-5,
        norm_lr: Positive = 5e-4,
        classifier_lr: Positive = 1e-3,
        norm_weight: NonNegative = 100.0,
    ) -> None:
        """
        Args:
            ratio: Directions are free if their singular value is within this ratio of the smallest.
            first_lr: Adam's rate for the convolutions on task 1.
            lr: The same on later tasks, where the projector has unit norm.
            norm_lr: The rate for the extractor's other weights, such as BatchNorm's.
            classifier_lr: The rate for the head.
            norm_weight: The weight of the EWC penalty on those other weights.
        """
        super().__init__()
        self.ratio, self.norm_weight = ratio, norm_weight
        self.first_lr, self.lr = first_lr, lr
        self.norm_lr, self.classifier_lr = norm_lr, classifier_lr
        self.covariances = TensorStore()
        self.projectors = TensorStore()  # empty between tasks
        self.anchors = TensorStore()  # both are [tasks, *weight.shape]
        self.importances = TensorStore()

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.layers = convolutions(backbone, self.name)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        lr = self.lr if lesson.task else self.first_lr
        return super().phases(lesson, factory.adam(lr, _WEIGHT_DECAY))

    def trained(self, lesson: Lesson) -> Groups:
        return [
            (nn.ParameterList(layer.weight for layer in self.layers.values()), None),
            (nn.ParameterList(weights_except(self.extractor, self.layers).values()), self.norm_lr),
            (self.heads[lesson.task], self.classifier_lr),
        ]

    def begin_task(self, lesson: Lesson) -> None:
        self.projectors.write(
            {
                name: null_space_projector(covariance.cpu().double(), self.ratio).to(covariance)
                for name, covariance in self.covariances.read().items()
            }
        )

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        losses = super().losses(batch, lesson)
        if importances := self.importances.read():
            others = weights_except(self.extractor, self.layers)
            penalty = quadratic_penalty(others, self.anchors.read(), importances)
            losses["penalty"] = self.norm_weight * penalty
        return losses

    @torch.no_grad()
    def before_step(self, phase: Training) -> None:
        self._before = {name: self.layers[name].weight.clone() for name in self.projectors.read()}

    @torch.no_grad()
    def after_step(self, phase: Training, batch: Batch) -> None:
        for name, projector in self.projectors.read().items():
            weight, before = self.layers[name].weight, self._before[name]
            weight.copy_(before + ((weight - before).flatten(1) @ projector).view(weight.shape))

    def end_task(self, lesson: Lesson) -> None:
        others = weights_except(self.extractor, self.layers)
        leaves = {name: weight.detach().requires_grad_() for name, weight in others.items()}
        squares = {name: torch.zeros_like(weight) for name, weight in others.items()}
        covariances: dict[str, Tensor] = {}

        def add(name: str, inputs: Tensor) -> None:
            rows = patches(self.layers[name], inputs.detach().mean(dim=0, keepdim=True))
            covariances[name] = covariances.get(name, 0) + rows.T @ rows

        with eval_mode(self.extractor), observe_inputs(self.layers, add), torch.enable_grad():
            for batch in lesson.augmented(lesson.batch_size):
                logits = self.heads[lesson.task](self.extractor.forward_with(leaves, batch.images))
                if leaves:
                    loss = F.cross_entropy(logits, logits.argmax(dim=1))
                    parts = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
                    for name, part in zip(leaves, parts, strict=True):
                        squares[name] += len(logits) * part.square() / len(lesson)
        self.covariances.accumulate(covariances)
        self.anchors.append({name: weight[None] for name, weight in others.items()})
        self.importances.append({name: square[None] for name, square in squares.items()})
        self.projectors.write({})
