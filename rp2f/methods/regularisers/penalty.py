"""A quadratic penalty on the extractor's weights, with importance from every classifier."""

import torch
from torch import Tensor

from rp2f.config.declaration import (
    NonNegative,
)
from rp2f.data.batches import Lesson
from rp2f.maths.curvature import stability
from rp2f.maths.losses import quadratic_penalty
from rp2f.methods.base import Findings
from rp2f.methods.parts.implicit import step_implicitly
from rp2f.methods.phase import Losses
from rp2f.methods.regularisers.base import Regulariser
from rp2f.networks.classifiers import Classifiers
from rp2f.networks.store import TensorStore
from rp2f.results.record import STABILITY, STABILITY_EDGES


class Penalty(Regulariser):
    """A subclass says how importance is measured. A and B are as in MUC's supplement.

    A adds up over the tasks, where the authors' code keeps twice the last task's.
    """

    def __init__(
        self,
        weight: NonNegative = 0.01,
        stability: NonNegative | None = None,
        implicit: bool = False,
    ) -> None:
        """
        Args:
            weight: The penalty's lambda.
            stability: One stability factor for all weights, as the 1.4 of the authors' CIFAR-100
                script. Null gives each weight its own, as their supplement does.
            implicit: Take the penalty's part of each step at the point where the step ends. The
                minimum is the same, and no lambda makes SGD swing. False is as published.
        """
        super().__init__()
        self.weight = weight
        self.implicit = implicit
        self.stability = stability
        self.anchor = TensorStore()  # empty between tasks
        self.main_importance = TensorStore()  # A
        self.side_importance = TensorStore()  # B

    def measure(self, model: Classifiers, lesson: Lesson) -> dict[str, Tensor]:
        """Each weight's importance to each of the task's classifiers: [1 + K, *weight.shape]."""
        raise NotImplementedError

    def begin_task(self, model: Classifiers, lesson: Lesson) -> None:
        self.anchor.write(dict(model.extractor.named_parameters()))

    def losses(
        self, model: Classifiers, images: Tensor, features: Tensor, cross_entropy: Tensor
    ) -> Losses:
        weights = dict(model.extractor.named_parameters())
        penalty = quadratic_penalty(weights, self.anchor.read(), self._importance())
        return {"cross_entropy": cross_entropy, "penalty": self.weight * penalty}

    def before_step(self, model: Classifiers, rate: float) -> None:
        if self.implicit:
            step_implicitly(model.extractor, self._importance(), rate * self.weight)

    def end_task(self, model: Classifiers, lesson: Lesson) -> Findings:
        self.anchor.write({})
        measured = self.measure(model, lesson)
        main = {name: each[0] for name, each in measured.items()}
        self.main_importance.accumulate(main)
        if not model.sides:
            return {}
        factors = {name: stability(each[0], each[1:]) for name, each in measured.items()}
        sides = {
            name: (factors[name] if self.stability is None else self.stability) * each[1:].mean(0)
            for name, each in measured.items()
        }
        self.side_importance.accumulate(sides)
        everything = torch.cat([each.flatten() for each in factors.values()]).cpu().double()
        counts = torch.histogram(everything, everything.new_tensor(STABILITY_EDGES)).hist
        return {STABILITY: counts.long().tolist()}

    def _importance(self) -> dict[str, Tensor]:
        main, sides = self.main_importance.read(), self.side_importance.read()
        return {name: sides[name] + value for name, value in main.items()} if sides else main
