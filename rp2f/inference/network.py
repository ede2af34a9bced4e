"""A checkpoint's model as one module, from pixels to probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from rp2f.errors import InputError, require_range
from rp2f.networks.backbone import channels_last
from rp2f.training.checkpoint import Saved
from rp2f.training.experiment import reassemble


@dataclass(frozen=True)
class Prediction:
    """A class's name, the task that it belongs to (counted from 1), and its probability."""

    label: str
    task: int
    confidence: float


class Network(nn.Module):
    """Chooses among all classes or, given a `task` counted from 1, among that one's."""

    mean: Tensor
    std: Tensor

    def __init__(self, saved: Saved, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.tasks = saved.tasks
        self.preprocessing = saved.state.preprocessing
        self.method, _ = reassemble(saved, {})
        self.register_buffer("mean", torch.tensor(self.preprocessing.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(self.preprocessing.std).view(3, 1, 1))
        channels_last(self.eval().requires_grad_(False).to(device))

    def choices(self, task: int | None) -> list[tuple[str, int]]:
        """The class and the task of each output."""
        if task is not None:
            require_range("task", task, at_least=1, at_most=len(self.tasks))
        numbered = enumerate(self.tasks, start=1)
        return [(name, t) for t, names in numbered for name in names if task in (None, t)]

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """`images` is RGB [N, 3, H, W], from 0 to 1."""
        images = (images - self.mean) / self.std
        if task is None:
            return self.method(images)[:, : sum(map(len, self.tasks))].softmax(dim=1)
        return self.method.both_logits(images, task - 1)[1].softmax(dim=1)

    def predict(
        self, images: Iterator[np.ndarray], task: int | None, batch_size: int
    ) -> Iterator[Prediction]:
        """`images` are uint8 [H, W, 3], and are taken one batch at a time."""
        require_range("batch_size", batch_size, at_least=1)
        choices = self.choices(task)
        while batch := list(islice(images, batch_size)):
            pixels = torch.from_numpy(np.stack(batch)).to(self.mean.device).permute(0, 3, 1, 2)
            confidences, best = self(pixels / 255, task).max(dim=1)
            if not confidences.isfinite().all():
                raise InputError("The model answers NaN: its weights or statistics are damaged.")
            for index, confidence in zip(best.tolist(), confidences.tolist(), strict=True):
                label, its_task = choices[index]
                yield Prediction(label, its_task, confidence)
