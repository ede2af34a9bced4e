"""How far a run has come."""

from dataclasses import dataclass, field
from typing import Any

from rp2f.data.origin import Origin
from rp2f.networks.backbone import Preprocessing
from rp2f.results.record import Record


@dataclass
class RunState:
    """All that a checkpoint holds besides weights and optimisers.

    `lesson`, `phase` and `epoch` count from 0 and name the next epoch to train. `step` counts
    training batches over the whole run. `heads` is how many tasks the method has been grown to.
    `trainable` has the weights whose `requires_grad` changed when the pretrained ones were loaded.
    """

    record: Record
    preprocessing: Preprocessing
    origins: list[Origin]
    heads: int = 0
    lesson: int = 0
    phase: int = 0
    epoch: int = 0
    step: int = 0
    trainable: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RunState":
        fields: dict[str, Any] = stored | {
            "record": Record(**stored["record"]),
            "preprocessing": Preprocessing(**stored["preprocessing"]),
            "origins": [Origin(**origin) for origin in stored["origins"]],
        }
        return cls(**fields)


@dataclass(frozen=True)
class Stage:
    """A phase's place in the run."""

    tasks: range
    task_count: int
    name: str
    epochs: int
    opens_lesson: bool
    closes_lesson: bool

    def is_last_epoch(self, epoch: int) -> bool:
        return epoch + 1 == self.epochs

    def ends_lesson(self, epoch: int) -> bool:
        return self.closes_lesson and self.is_last_epoch(epoch)

    def describe(self, epoch: int) -> str:
        """For example "task 2/10, epoch 3/5"."""
        first, last = self.tasks[0] + 1, self.tasks[-1] + 1
        tasks = f"task {last}" if first == last else f"tasks {first}-{last}"
        phase = "" if self.name == "train" else f"{self.name} "
        return f"{tasks}/{self.task_count}, {phase}epoch {epoch + 1}/{self.epochs}"
