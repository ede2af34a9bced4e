"""The network that a method trains and a read-out reads."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rp2f.networks.backbone import Backbone
from rp2f.networks.copies import building


class Network(nn.Module):
    """An encoder, `extractor`, under a linear head for each task. Tasks count from 0."""

    shares_encoder = True  # whether all tasks' features come from one pass through it
    trains_heads = True
    head_temperature = 1.0  # the heads' outputs were divided by it in training
    task_sizes: tuple[int, ...] = ()  # each task's number of classes

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        """Refuse data that the network cannot learn. `classes` is the total over all tasks."""

    def build(self, backbone: Backbone) -> None:
        """Create the networks."""
        self.extractor = backbone
        self.heads = Heads(backbone.features)

    def grow(self, tasks: Iterable[int], image_size: tuple[int, int]) -> None:
        """Add tasks with these numbers of classes."""
        self.image_size = image_size
        with building(self):
            for classes in tasks:
                self.task_sizes += (classes,)
                self.add_task(classes)

    def add_task(self, classes: int) -> None:
        """Create the modules that one more task needs."""
        self.heads.add(classes)

    def columns(self, task: int) -> slice:
        """Return the columns of a task's classes among the logits of all tasks."""
        return slice(first := sum(self.task_sizes[:task]), first + self.task_sizes[task])

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits as they were trained, over the classes of all tasks."""
        return self.heads(self.extractor(images)) / self.head_temperature


class Heads(nn.Module):
    """One linear classifier for each task."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.tasks = nn.ModuleList()

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, task: int) -> nn.Linear:
        head = self.tasks[task]
        assert isinstance(head, nn.Linear)
        return head

    def add(self, classes: int) -> None:
        self.tasks.append(nn.Linear(self.features, classes))

    def forward(self, features: Tensor, tasks: Iterable[int] | None = None) -> Tensor:
        """Return the outputs of the given tasks' heads, or of all, side by side."""
        chosen = range(len(self)) if tasks is None else tasks
        return torch.cat([self[task](features) for task in chosen], dim=1)
