"""The base of EFT, FAS and MIND, which have shared weights and private ones for each task."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rp2f.data.batches import Lesson
from rp2f.methods.base import Groups, Method
from rp2f.networks.convolutions import weights_except
from rp2f.networks.store import TaskStores


class PerTask(Method):
    """Task 1 trains everything. A later task trains a copy of the last one's private weights.

    Class-IL takes one pass for each task, and sets their heads' logits side by side. The papers'
    own ways of inferring the task are left out.
    """

    shares_encoder = False
    shared: Mapping[str, object]  # keyed by the names of the shared weights; `build` sets it

    def __init__(self) -> None:
        super().__init__()
        self.private = TaskStores()

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.private.add_task()

    def trained(self, lesson: Lesson) -> Groups:
        private = nn.ParameterList(weights_except(self.extractor, self.shared).values())
        return [(private if lesson.task else self.extractor, None), (self.heads[lesson.task], None)]

    def end_task(self, lesson: Lesson) -> None:
        state = self.extractor.state_dict()
        self.private[lesson.task].write({n: state[n] for n in state if n not in self.shared})

    def state_of(self, task: int) -> dict[str, Tensor]:
        """Return the tensors that turn the extractor into this task's network."""
        return self.private[task].read()

    def forward(self, images: Tensor) -> Tensor:
        tasks = range(len(self.heads))
        features = (self.extractor.forward_with(self.state_of(task), images) for task in tasks)
        return torch.cat([self.heads[task](own) for task, own in enumerate(features)], dim=1)
