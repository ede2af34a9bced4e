"""Class order and the split into tasks."""

from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np

from rp2f.config.options import DataOptions
from rp2f.errors import InputError, first_few, require_range
from rp2f.images.names import class_name
from rp2f.index.classes import ClassRegistry

MAX_CLASSES = 100_000
MAX_TASKS = 10_000


@dataclass(frozen=True)
class TaskSplit:
    """A number of tasks, or each one's class names."""

    tasks: int | list[list[str | int]]
    order_seed: int | None
    first: int | None = None  # the first task's number of classes

    @classmethod
    def of_options(cls, options: DataOptions) -> "TaskSplit":
        """Domains and streams have a single task, whatever `data.tasks` says."""
        if options.scenario != "classes":
            return cls(1, None)
        return cls(options.tasks, options.class_order_seed, options.first_task)

    def __post_init__(self) -> None:
        if self.first and (self.listed or self.count < 2):
            raise InputError("data.first_task needs data.tasks to be a number, of 2 or more.")
        if self.listed and self.order_seed is not None:
            raise InputError(
                "data.tasks lists the classes in an order, and data.class_order_seed would shuffle "
                "them. Pass --data.class_order_seed null, or a number of tasks."
            )

    @property
    def count(self) -> int:
        return self.tasks if isinstance(self.tasks, int) else len(self.tasks)

    @property
    def listed(self) -> list[list[str]]:
        if isinstance(self.tasks, int):
            return []
        return [[class_name(str(name)) for name in task] for task in self.tasks]

    def of(self, classes: Sequence[str], model: ClassRegistry) -> list[list[str]]:
        """The tasks that these new classes add to a model's. Only a first one needs two."""
        listed = [[name for name in task if name not in model] for task in self.listed]
        if model.tasks and len(classes) < 2 and self.count == 1 and listed in ([], [[*classes]]):
            tasks = [[*classes]] if classes else []
        elif listed:
            check_listed(tasks := [*filter(None, listed)], classes)
        else:
            tasks = split_classes(classes, self.count, self.order_seed, self.first)
        require_within_limits([*model.tasks, *tasks])
        return tasks


def require_within_limits(tasks: Sequence[Sized]) -> None:
    require_range("The number of tasks", len(tasks), at_least=1, at_most=MAX_TASKS)
    require_range("The number of classes", sum(map(len, tasks)), at_most=MAX_CLASSES)


def split_classes(
    classes: Sequence[str], tasks: int, order_seed: int | None, first: int | None = None
) -> list[list[str]]:
    """Deal the classes, after any `first` ones. If they do not divide, early tasks get one more."""
    if 2 * tasks + (first or 2) - 2 > len(classes):
        given = f" and data.first_task {first}" if first else ""
        raise InputError(
            f"data.tasks is {tasks}{given}, but a task needs at least two classes "
            f"and the data has {len(classes)}: {first_few([repr(name) for name in classes])}."
        )
    order = ordered(len(classes), order_seed)
    parts = np.array_split(order[first:], tasks - bool(first))
    return [[classes[index] for index in part] for part in [order[:first]] * bool(first) + parts]


def ordered(count: int, seed: int | None) -> np.ndarray:
    """NumPy's `RandomState` is frozen across releases, and is how the field states its orders."""
    return np.arange(count) if seed is None else np.random.RandomState(seed).permutation(count)


def check_listed(tasks: Sequence[Sequence[str]], classes: Sequence[str]) -> None:
    """Refuse tasks, listed by class name, that the data cannot supply."""
    names, present = Counter(name for task in tasks for name in task), set(classes)
    if unknown := [repr(name) for name in names if name not in present]:
        raise InputError(
            f"data.tasks lists classes that the data lacks: {first_few(unknown)}. "
            "A name that YAML could take for a number needs quotes."
        )
    if twice := [repr(name) for name, count in names.items() if count > 1]:
        raise InputError(f"data.tasks lists classes twice: {first_few(twice)}.")
    for task in tasks:
        if len(task) < 2:
            raise InputError(f"A task needs at least two classes, but data.tasks has {task}.")
