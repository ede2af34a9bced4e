"""ER: Chaudhry et al., "On Tiny Episodic Memories in Continual Learning", 2019. ER-ACE: Caccia et
al., "New Insights on Reducing Abrupt Representation Change in Online Continual Learning", 2022.

Departures: where tasks are known, ER remembers a task's images once it is over, as Avalanche does.
ER-ACE is its authors' task-free form, which masks and replays from the first batch on.
"""

import torch

from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Losses
from rp2f.methods.parts.memory import Rehearsal


class ER(Rehearsal):
    """Train on each batch together with as many old images."""

    name = "er"

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        images, labels = batch.images, self.labels(batch, lesson)
        if self.memory.filled:
            old = self.memory.draw(lesson)
            images, labels = torch.cat([images, old.images]), torch.cat([labels, old.labels])
        return {"cross_entropy": self.cross_entropy(self(images), labels)}

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        if lesson.streams:
            super().after_batch(batch, lesson)

    def end_task(self, lesson: Lesson) -> None:
        if not lesson.streams:
            rows = torch.arange(len(lesson.labels), device=lesson.device)
            self.memory.add(lesson, rows, lesson.labels + self.columns(lesson.task).start)


class ERACE(Rehearsal):
    """New images compete only with their batch's classes, and replayed ones with all."""

    name = "er-ace"

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        present, labels = self.labels(batch, lesson).unique(return_inverse=True)
        losses = {"cross_entropy": self.cross_entropy(self(batch.images)[:, present], labels)}
        if self.memory.filled > 1:
            old = self.memory.draw(lesson)
            losses["replay"] = self.cross_entropy(self(old.images), old.labels)
        return losses
