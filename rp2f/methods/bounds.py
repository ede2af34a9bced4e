"""The two ends of the scale on which methods are judged."""

from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Lesson
from rp2f.methods.base import Method
from rp2f.networks.store import TensorStore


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
            prefixes: Train from the start on task 1, then on tasks 1 and 2, and so on. This gives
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
