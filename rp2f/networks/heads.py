"""The classifiers that a method trains on top of its encoder."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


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
        """The outputs of the given tasks' heads, or of all, side by side."""
        chosen = range(len(self)) if tasks is None else tasks
        return torch.cat([self[task](features) for task in chosen], dim=1)
