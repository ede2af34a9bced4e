"""What the task loop and a model ask of a read-out."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from rp2f.config.options import ReadoutOptions
from rp2f.data.batches import Lesson
from rp2f.index.image_index import ImageIndex
from rp2f.index.image_set import ImageSet
from rp2f.networks.network import Network
from rp2f.networks.store import TensorStore


class Logits(NamedTuple):
    class_il: Tensor  # over the classes of all tasks
    task_il: Tensor  # over those of the task that was asked about


@dataclass(frozen=True)
class ReadoutData:
    """What a read-out gets beside a lesson, and the method does not."""

    index: ImageIndex  # of all classes so far
    images: ImageSet  # the photos at hand, held-out ones included
    keys: Tensor  # of the lesson's images
    in_series: bool = False  # whether near twins are to be expected among them


class Readout(nn.Module):
    """It owns the heads and statistics that it fits, and only reads the network."""

    def __init__(self, options: ReadoutOptions) -> None:
        super().__init__()
        self.options = options
        self.before = TensorStore()  # the encoder that they fit, while it trains; else empty
        self.task_statistics = TensorStore()  # each name follows a task's number

    @property
    def has_task_heads(self) -> bool:
        """If not, `forward` is never asked about a task."""
        return True

    @property
    def by_class(self) -> bool:
        """Whether it has a logit for each of the model's classes, not for each of the method's."""
        return False

    def begin_task(self, network: Network) -> None:
        self.before.write(network.extractor.state_dict())

    def end_task(self, network: Network, lesson: Lesson, data: ReadoutData) -> None:
        """Called when the method has finished a lesson."""
        self.before.write({})

    def forward(self, network: Network, images: Tensor, task: int | None = None) -> Logits:
        raise NotImplementedError

    def state_for(self, task: int | None) -> dict[str, Tensor]:
        """What turns the encoder into the one for a task's head, if that has its own statistics."""
        stored, start = self.task_statistics.read(), f"{task}."
        own = {key.removeprefix(start): stored[key] for key in stored if key.startswith(start)}
        return own and self.before.read() | own
