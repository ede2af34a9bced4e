"""The base classes of read-outs: `Readout` for all, and `FeatureReadout` for a user's own."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rp2f.config.options import ReadoutOptions
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.index.image_index import ImageIndex
from rp2f.index.image_set import ImageSet
from rp2f.networks.network import Network
from rp2f.networks.store import TensorStore

_NO_KEYS = torch.empty(0, dtype=torch.long)


class Logits(NamedTuple):
    class_il: Tensor  # over the classes of all tasks
    task_il: Tensor  # over the classes of the task that was asked for


@dataclass(frozen=True)
class ReadoutData:
    """The data that a read-out gets in addition to the lesson. The method never sees it."""

    index: ImageIndex  # covers all classes so far
    images: ImageSet  # the images that can be read now, including held-out ones
    keys: Tensor  # the keys of the lesson's images
    in_series: bool = False  # whether near duplicates are to be expected among them
    # The keys of images that the statistics hold already, and that are to be measured again.
    reviewed: Tensor = _NO_KEYS
    just_added: Tensor = _NO_KEYS  # the encoder has not changed since these were first measured


class Readout(nn.Module):
    """A read-out owns the heads and statistics that it fits, and never changes the network."""

    def __init__(self, options: ReadoutOptions) -> None:
        super().__init__()
        self.options = options
        self.before = TensorStore()  # during a task, the encoder's state from before it
        self.task_statistics = TensorStore()  # BatchNorm statistics, under "<task>.<name>"

    @property
    def has_task_heads(self) -> bool:
        """Whether `forward` can answer for one task. If not, it is never given a `task`."""
        return True

    @property
    def by_class(self) -> bool:
        """Whether the logits are over the model's classes, and not over the method's outputs."""
        return False

    def begin_task(self, network: Network) -> None:
        self.before.write(network.extractor.state_dict())

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        """Update the read-out when the method has finished a lesson."""
        self.before.write({})

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        raise NotImplementedError

    def state_for(self, task: int | None) -> dict[str, Tensor]:
        """Return the encoder's state with a task's own BatchNorm statistics, or {} without any."""
        stored, prefix = self.task_statistics.read(), f"{task}."
        own = {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
        return own and self.before.read() | own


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
            features: The features of the task's training images, as float64 [N, D].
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
        if self.before.read() and not self.updated:  # the first task is not over yet
            return Logits(logits := network(images), logits)
        features = network.extractor.forward_with(self.before.read(), images, self.options.pooling)
        return Logits(logits := self.scores(features), logits)
