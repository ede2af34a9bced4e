"""The simplest rival: an encoder that never changes."""

from collections.abc import Sequence

from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Lesson
from rp2f.methods.base import Method
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.methods.phase import Phase


class Frozen(Method):
    """Keep the backbone as it is, and leave the heads to the read-out.

    A backbone that is not pretrained is trained on the first task, and fixed from then on.
    """

    name = "frozen"
    revision = 2
    usual_readout = "fitted"
    trains_heads = False
    scenarios = EVERY_SCENARIO

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        return task == 0 and not self.extractor.pretrained

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        trains = self.trains_extractor(lesson.earlier, lesson.counts)
        return super().phases(lesson, factory) if trains else []
