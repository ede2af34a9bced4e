"""MAS: Aljundi et al., "Memory Aware Synapses: Learning what (not) to forget", ECCV 2018."""

import torch
from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.maths.curvature import Weights, sensitivity
from rp2f.methods.regularisers.penalty import Penalty
from rp2f.networks.classifiers import Classifiers
from rp2f.networks.normalisation import eval_mode


class MAS(Penalty):
    """A weight is as important as the task's mean squared logit is sensitive to it."""

    name, name_with_sides = "mas", "muc-mas"

    @torch.no_grad()
    def measure(self, model: Classifiers, lesson: Lesson) -> dict[str, Tensor]:
        classifiers = model.stack([lesson.task])

        def mean_squares(weights: Weights, image: Tensor) -> Tensor:
            return (
                classifiers(model.extractor.forward_with(weights, image)).square().mean(dim=(1, 2))
            )

        weights = {name: weight.detach() for name, weight in model.extractor.named_parameters()}
        images = lesson.plain(torch.arange(len(lesson.labels)))
        with eval_mode(model.extractor):
            return sensitivity(mean_squares, 1 + len(model.sides), weights, images)
