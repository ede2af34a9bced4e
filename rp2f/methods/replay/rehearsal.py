"""What the methods with a reservoir of old images share."""

from typing import Annotated

from torch import Tensor

from rp2f.config.declaration import IMMUTABLE, Range
from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Batch, Lesson
from rp2f.methods.base import Method
from rp2f.methods.optimizers import Groups
from rp2f.methods.parts.exemplars import check_budget
from rp2f.methods.parts.reservoir import Reservoir


class Rehearsal(Method):
    """All heads train, side by side under one softmax."""

    revision = 2
    scenarios = EVERY_SCENARIO
    cannot_distribute = "each device would fill a memory of its own"

    def __init__(self, memory: Annotated[int, Range(at_least=2), IMMUTABLE] = 500) -> None:
        """
        Args:
            memory: How many old images are kept, in the checkpoint too.
        """
        super().__init__()
        self.memory = Reservoir(memory)

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.memory", self.memory.size, 0, image_size)

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.extractor, None), (self.heads, None)]

    def begin_task(self, lesson: Lesson) -> None:
        self.memory.open(lesson)

    def labels(self, batch: Batch, lesson: Lesson) -> Tensor:
        """Among all classes."""
        return batch.labels + self.columns(lesson.task).start

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        self.memory.offer(lesson, batch.rows, self.labels(batch, lesson))
