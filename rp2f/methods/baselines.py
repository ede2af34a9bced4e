"""The baselines: fine-tuning, joint training, and an encoder that never changes."""

from collections.abc import Sequence

from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Lesson
from rp2f.methods.base import Method, OptimizerFactory, Phase
from rp2f.networks import TensorStore


class Finetune(Method):
    """The lower bound: train on each task in turn, with nothing against forgetting."""

    name = "finetune"
    compilable = True
    scenarios = EVERY_SCENARIO


class Joint(Method):
    """The upper bound: train once on all tasks together, with one softmax over all classes."""

    name = "joint"
    cannot_learn_more = "it needs all images at once"
    compilable = True
    scenarios = EVERY_SCENARIO

    def __init__(self, prefixes: bool = False) -> None:
        """
        Args:
            prefixes: Train from scratch on task 1, then on tasks 1 and 2, and so on. This gives
                the forgetting ratio its reference after every task.
        """
        super().__init__()
        self.prefixes = prefixes
        self.initial = TensorStore()

    def plan(self, tasks: int) -> list[range]:
        return [range(last + 1) for last in range(tasks)] if self.prefixes else [range(tasks)]

    def begin_task(self, lesson: Lesson) -> None:
        if self.prefixes and lesson.number == 1:
            self.initial.write(self.extractor.state_dict())
        elif self.prefixes:
            self.extractor.load_state_dict(self.initial.read())
            for task in lesson.tasks:
                self.heads[task].reset_parameters()


class Frozen(Method):
    """Keep the backbone as it is, and leave the heads to the read-out.

    A backbone that is not pretrained is trained on the first task, and fixed from then on.
    """

    name = "frozen"
    revision = 2
    default_readout = "fitted"
    trains_heads = False
    scenarios = EVERY_SCENARIO

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        return task == 0 and not self.extractor.pretrained

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        trains = self.trains_extractor(lesson.earlier, lesson.counts)
        return super().phases(lesson, factory) if trains else []
