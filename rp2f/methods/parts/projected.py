"""The base of GPM and OWM, which project the gradients of convolutions."""

from contextlib import nullcontext
from dataclasses import replace

from torch import nn

from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Groups, Losses, Method, OptimizerFactory, Phase
from rp2f.networks import Backbone
from rp2f.networks.convolutions import convolutions
from rp2f.networks.normalisation import eval_mode


class Projected(Method):
    """After task 1 only the convolutions train, under task 1's BatchNorm statistics.

    There is no weight decay, which would escape the projection.
    """

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.layers = convolutions(backbone, self.name)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        return super().phases(lesson, replace(factory, weight_decay=0.0))

    def trained(self, lesson: Lesson) -> Groups:
        kernels = nn.ParameterList(layer.weight for layer in self.layers.values())
        return [(kernels if lesson.task else self.extractor, None), (self.heads[lesson.task], None)]

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        with eval_mode(self.extractor) if lesson.task else nullcontext():
            return super().losses(batch, lesson)
