"""The two ends of the scale on which methods are judged."""

from rp2f.methods.base import Method


class Finetune(Method):
    """The lower bound: train on each task in turn, with nothing against forgetting."""

    name = "finetune"


class Joint(Method):
    """The upper bound: train once on all tasks together, with one softmax over all classes."""

    name = "joint"

    def plan(self, tasks: int) -> list[range]:
        return [range(tasks)]
