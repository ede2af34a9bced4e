"""The base class of a user's own read-out."""

import torch
from torch import Tensor

from rp2f.config.options import ReadoutOptions
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.networks.network import Network
from rp2f.readouts.base import Logits, Readout, ReadoutData


class FeatureReadout(Readout):
    """Turns features into class scores. A subclass writes `update` and `scores`.

    The features are those of the fitted read-out, as the options under `--readout` describe them.
    All that it remembers belongs in a `TensorStore` that its `__init__` creates.
    """

    temporary: tuple[str, ...] = ()  # attributes whose tensors no later task or answer needs
    updated: Tensor

    def __init__(self) -> None:
        super().__init__(ReadoutOptions())  # the run's options replace these
        self.register_buffer("updated", torch.tensor(False))

    def update(self, features: Tensor, labels: Tensor, before: Tensor | None) -> None:
        """Learn a task that the method has just finished.

        Args:
            features: Of the task's training images, as float64 [N, D].
            labels: Their classes, counted over all tasks.
            before: The same images' features under the encoder from before the task. It is None
                if nothing was learnt earlier, and whatever is remembered must then be replaced.
        """
        raise NotImplementedError

    def scores(self, features: Tensor) -> Tensor:
        """Return logits [N, C] over all classes so far, for float32 features [N, D]."""
        raise NotImplementedError

    @property
    def has_task_heads(self) -> bool:
        return False

    @torch.no_grad()
    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        sample = LessonFeatures.of(network.extractor, lesson, self.options.pooling)
        before = sample.extracted(self.before.read()) if lesson.earlier else None
        first = network.columns(lesson.tasks.start).start
        self.update(sample.extracted(), first + sample.labels, before)
        self.updated.fill_(True)
        super().end_task(network, lesson, data)

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        # Only while the first task is under way has nothing been learnt.
        if self.before.read() and not self.updated:
            return Logits(logits := network(images), logits)
        encode = network.extractor.forward_with
        logits = self.scores(encode(self.before.read(), images, self.options.pooling))
        return Logits(logits, logits)
