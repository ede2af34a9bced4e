"""GPM: Saha et al., "Gradient Projection Memory for Continual Learning", ICLR 2021.

Departures: the authors normalise test batches by their own statistics, and we freeze task 1's.
Every layer sees all sampled images, and the schedule is the protocol's, not one of plateaus.
"""

from typing import Annotated

import torch
from torch import Tensor

from rp2f.config.declaration import Count, Range
from rp2f.data.batches import Lesson
from rp2f.maths.projection import extended_basis
from rp2f.methods.base import Training
from rp2f.methods.parts.projected import Projected
from rp2f.networks import TensorStore
from rp2f.networks.convolutions import observe_inputs, patches
from rp2f.networks.normalisation import eval_mode


class GPM(Projected):
    """Remove from each gradient the directions that earlier tasks' inputs mostly lie in."""

    name = "gpm"

    def __init__(
        self, threshold: Annotated[float, Range(at_least=0, below=1)] = 0.965, images: Count = 100
    ) -> None:
        """
        Args:
            threshold: Epsilon, the share of a task's input energy that is protected.
            images: How many of a task's images measure it.
        """
        super().__init__()
        self.threshold, self.images = threshold, images
        self.bases = TensorStore()

    def before_step(self, phase: Training) -> None:
        for name, basis in self.bases.read().items():
            if (gradient := self.layers[name].weight.grad) is not None:
                gradient -= (gradient.flatten(1) @ basis @ basis.T).view(gradient.shape)

    @torch.no_grad()
    def end_task(self, lesson: Lesson) -> None:
        covariances: dict[str, Tensor] = {}

        def add(name: str, inputs: Tensor) -> None:
            for part in inputs.split(8):  # patches are nine times the size of their input
                rows = patches(self.layers[name], part)
                covariances[name] = covariances.get(name, 0) + (rows.T @ rows).cpu().double()

        with eval_mode(self.extractor), observe_inputs(self.layers, add):
            for images in lesson.sample(self.images):
                self.extractor(images)
        bases = self.bases.read()
        for name, covariance in covariances.items():
            old = bases.get(name, covariance[:, :0]).cpu().double()
            bases[name] = extended_basis(old, covariance, self.threshold).float().to(lesson.device)
        self.bases.write({name: basis.contiguous() for name, basis in bases.items()})
