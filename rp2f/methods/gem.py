"""GEM: Lopez-Paz and Ranzato, "Gradient Episodic Memory for Continual Learning", NeurIPS 2017.

Departures: the memory holds random images, equally many of each class, and not each task's last
ones. They are augmented, and the constraints cover the extractor alone.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.declaration import NonNegative
from rp2f.data.batches import Lesson
from rp2f.maths.projection import without_conflict
from rp2f.methods.base import Method, Training
from rp2f.methods.parts.memory import Exemplars, Memory, MemorySize, check_budget

_RIDGE = 1e-3


class GEM(Method):
    """Project each gradient just enough that it raises no old task's loss on the kept images."""

    name = "gem"
    revision = 2
    adds_gradients = True
    cannot_distribute = "every device would repeat the passes over its memory, its main cost"

    def __init__(self, memory: MemorySize = 500, margin: NonNegative = 0.5) -> None:
        """
        Args:
            memory: How many old images are kept. The checkpoint holds them too.
            margin: A projected gradient gains at least this multiple of each old task's.
        """
        super().__init__()
        self.margin = margin
        self.memory = Memory(Exemplars(memory))

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.memory", self.memory.options.budget, classes, image_size)

    def before_step(self, phase: Training) -> None:
        current = {w: w.grad for w in self.extractor.parameters() if w.grad is not None}
        if not (phase.lesson.task and current):
            return
        old = [self.gradient(task, phase.lesson, [*current]) for task in range(phase.lesson.task)]
        gradient = torch.cat([part.flatten() for part in current.values()])
        projected = without_conflict(gradient, torch.stack(old), self.margin, _RIDGE)
        parts = projected.split([weight.numel() for weight in current])
        for own, part in zip(current.values(), parts, strict=True):
            own.copy_(part.view(own.shape))

    @torch.enable_grad()
    def gradient(self, task: int, lesson: Lesson, weights: list[Any]) -> Tensor:
        """Return the flat gradient of the cross-entropy on all kept images of an old task."""
        held, classes = self.memory.read(), self.columns(task)
        rows = (classes.start <= held["labels"]) & (held["labels"] < classes.stop)
        logits = self.heads[task](self.extractor(lesson.augment(held["images"][rows])))
        loss = F.cross_entropy(logits, held["labels"][rows] - classes.start)
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])

    def end_task(self, lesson: Lesson) -> None:
        classes = self.columns(lesson.task)
        self.memory.add(lesson, self.extractor, classes.start)
        self.memory.shrink(classes.stop)
