"""What the methods with a reservoir of old images share."""

from typing import Any

from rp2f.errors import require_range
from rp2f.methods.one_extractor import OneExtractor
from rp2f.methods.parts.exemplars import check_budget
from rp2f.methods.parts.reservoir import Reservoir


class Rehearsal(OneExtractor):
    """All heads train, side by side under one softmax."""

    revision = 2
    lasting_options = ("memory", "task_statistics")
    cannot_distribute = "each device would fill a memory of its own"

    def __init__(self, memory: int = 500, **options: Any) -> None:
        """
        Args:
            memory: How many old images are kept, in the checkpoint too.
        """
        super().__init__(**options)
        require_range("method.memory", memory, at_least=2)
        self.memory = Reservoir(memory)

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        check_budget("method.memory", self.memory.size, 0, image_size)
