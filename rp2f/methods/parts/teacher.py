"""A frozen copy of a network, to distil from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.data.batches import Lesson
from rp2f.methods.base import Groups, Method
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.network import Heads
from rp2f.networks.normalisation import eval_mode


class Teacher(nn.Module):
    """Stored weights, run in the student's architecture and always in evaluation mode.

    Gradients pass through the teacher to its inputs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.extractor = TensorStore()
        self.classifier = TensorStore()

    def copy(self, extractor: Backbone, heads: Heads, tasks: Sequence[int]) -> None:
        self.extractor.write(extractor.state_dict())
        weights, biases = ([getattr(heads[t], part) for t in tasks] for part in ("weight", "bias"))
        self.classifier.write({"weight": torch.cat(weights), "bias": torch.cat(biases)})

    def discard(self) -> None:
        self.extractor.write({})
        self.classifier.write({})

    def features(self, student: Backbone, images: Tensor) -> Tensor:
        with eval_mode(student):
            return student.forward_with(self.extractor.read(), images)

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, **self.classifier.read())

    def forward(self, student: Backbone, images: Tensor) -> Tensor:
        return self.logits(self.features(student, images))


class Distilling(Method):
    """Train the extractor and all heads, with the model from before the task as the teacher."""

    def __init__(self) -> None:
        super().__init__()
        self.teacher = Teacher()

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.extractor, None), (self.heads, None)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.task:
            self.teacher.copy(self.extractor, self.heads, range(lesson.task))

    def end_task(self, lesson: Lesson) -> None:
        self.teacher.discard()
