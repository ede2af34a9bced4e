"""CLS-ER: Arani et al., "Learning Fast, Learning Slow", ICLR 2022.

Departure: the stable copy alone predicts, where the authors report all three networks.
"""

from copy import deepcopy
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import NonNegative, Probability, Range
from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Groups, Losses, Training
from rp2f.methods.parts.memory import Rehearsal
from rp2f.networks import Backbone
from rp2f.networks.network import Heads


class CLSER(Rehearsal):
    """Replay old images against the better of two moving averages of the network."""

    name = "clser"
    steps: Tensor

    def __init__(
        self,
        weight: NonNegative = 0.15,
        plastic_chance: Probability = 0.9,
        stable_chance: Probability = 0.1,
        decay: Annotated[float, Range(at_least=0, below=1)] = 0.999,
        **options: Any,
    ) -> None:
        """
        Args:
            weight: Lambda, the weight of the squared error to the averages' logits.
            plastic_chance: The probability that a step updates the plastic average.
            stable_chance: The same for the stable one, which predicts.
            decay: What an update keeps of an average, at most. Short schedules need less.
        """
        super().__init__(**options)
        self.weight, self.decay, self.chances = weight, decay, (plastic_chance, stable_chance)
        self.register_buffer("steps", torch.tensor(0))

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)  # the stable average
        self.working = nn.Sequential(deepcopy(backbone), deepcopy(self.heads))
        self.plastic = deepcopy(self.working)
        self.averages = (self.plastic, nn.Sequential(self.extractor, self.heads))

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        for _, heads in (self.working, self.plastic):
            assert isinstance(heads, Heads)
            heads.tasks.append(deepcopy(self.heads[-1]))

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.working, None)]

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        labels = self.labels(batch, lesson)
        if not self.memory.filled:
            return {"cross_entropy": self.cross_entropy(self.working(batch.images), labels)}
        images, old_labels, _ = self.memory.draw(lesson)
        logits = self.working(torch.cat([batch.images, images]))
        target = self.target(images, old_labels)
        return {
            "cross_entropy": self.cross_entropy(logits, torch.cat([labels, old_labels])),
            "consistency": self.weight * F.mse_loss(logits[len(labels) :], target),
        }

    @torch.no_grad()
    def target(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return the more confident average's logits. The passes also update their BatchNorm."""
        plastic, stable = (average(images) for average in self.averages)
        confidence = [z.softmax(1).gather(1, labels[:, None]) for z in (plastic, stable)]
        return torch.where(confidence[1] > confidence[0], stable, plastic)

    @torch.no_grad()
    def after_step(self, phase: Training, batch: Batch) -> None:
        self.steps += 1
        kept = (1 - 1 / (self.steps.double() + 1)).clamp(max=self.decay)
        share = (1 - kept).float()  # a tensor, since reading the count would wait for the device
        for average, chance in zip(self.averages, self.chances, strict=True):
            if torch.rand((), generator=phase.lesson.generator) < chance:
                for old, new in zip(average.parameters(), self.working.parameters(), strict=True):
                    old.lerp_(new, share)
