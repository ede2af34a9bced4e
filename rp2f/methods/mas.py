"""MAS: Aljundi et al., "Memory Aware Synapses: Learning what (not) to forget", ECCV 2018.

The importances A and B are as in MUC's supplement. A adds up over the tasks, where MUC's code keeps
twice the last task's. For another penalty, subclass `MAS` and override `measure`.
"""

import torch
from torch import Tensor

from rp2f.config.declaration import NonNegative
from rp2f.data.batches import Lesson
from rp2f.maths.curvature import Weights, sensitivity, stability
from rp2f.maths.losses import quadratic_penalty
from rp2f.methods.base import Findings, Losses
from rp2f.methods.muc import Regulariser
from rp2f.methods.parts.implicit import step_implicitly
from rp2f.networks import TensorStore
from rp2f.networks.classifiers import Classifiers
from rp2f.networks.normalisation import eval_mode
from rp2f.results.record import STABILITY, STABILITY_EDGES


class MAS(Regulariser):
    """Penalise a weight's change by how sensitive the task's mean squared logit is to it."""

    name, name_with_sides = "mas", "muc-mas"

    def __init__(
        self,
        weight: NonNegative = 0.01,
        stability: NonNegative | None = None,
        implicit: bool = False,
    ) -> None:
        """
        Args:
            weight: The penalty's lambda.
            stability: One stability factor for all weights, as the 1.4 of MUC's CIFAR-100 script.
                Null gives each weight its own, as MUC's supplement does.
            implicit: Use the penalty's gradient at each step's end point. The minimum is the same,
                and SGD is stable for any lambda. False is as published.
        """
        super().__init__()
        self.weight = weight
        self.implicit = implicit
        self.stability = stability
        self.anchor = TensorStore()  # empty between tasks
        self.main_importance = TensorStore()  # A
        self.side_importance = TensorStore()  # B

    @torch.no_grad()
    def measure(self, model: Classifiers, lesson: Lesson) -> dict[str, Tensor]:
        """Return each weight's importance to each classifier, as [1 + K, *weight.shape]."""
        classifiers = model.stack([lesson.task])

        def mean_squares(weights: Weights, image: Tensor) -> Tensor:
            features = model.extractor.forward_with(weights, image)
            return classifiers(features).square().mean(dim=(1, 2))

        weights = {name: weight.detach() for name, weight in model.extractor.named_parameters()}
        images = lesson.plain(torch.arange(len(lesson.labels)))
        with eval_mode(model.extractor):
            return sensitivity(mean_squares, 1 + len(model.sides), weights, images)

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
