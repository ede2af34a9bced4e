"""The classifiers on top of a feature extractor."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Head(nn.Linear):
    """A linear classifier on wide features, which also takes their leading part alone.

    The weights of the rest start at zero, and stay there for as long as it is trained on that part.
    """

    def __init__(self, features: int, inner_features: int, classes: int) -> None:
        super().__init__(features, classes)
        self.weight = nn.Parameter(F.pad(self.weight.detach(), (0, inner_features)))
        self.in_features += inner_features

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight[:, : features.shape[1]], self.bias)

    def held(self, features: Tensor) -> Tensor:
        """The same logits, with a gradient that reaches only the features."""
        return F.linear(features, self.weight[:, : features.shape[1]].detach(), self.bias.detach())


class Heads(nn.Module):
    """One linear classifier for each task."""

    def __init__(self, features: int, inner_features: int = 0) -> None:
        super().__init__()
        self.features = features
        self.inner_features = inner_features
        self.tasks = nn.ModuleList()

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, task: int) -> Head:
        head = self.tasks[task]
        assert isinstance(head, Head)
        return head

    def add(self, classes: int) -> None:
        self.tasks.append(Head(self.features, self.inner_features, classes))

    def columns(self, task: int) -> slice:
        """Where a task's classes lie among all heads' outputs."""
        first = sum(self[earlier].out_features for earlier in range(task))
        return slice(first, first + self[task].out_features)

    def forward(self, features: Tensor, tasks: Iterable[int] | None = None) -> Tensor:
        """The outputs of the given tasks' heads, or of all, side by side."""
        chosen = range(len(self)) if tasks is None else tasks
        return torch.cat([self[task](features) for task in chosen], dim=1)
