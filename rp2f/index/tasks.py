"""Class order and the split into tasks."""

from collections import Counter
from collections.abc import Sequence, Sized

import numpy as np

from rp2f.config.options import DataOptions
from rp2f.errors import InputError, first_few, require_range
from rp2f.images.names import class_name
from rp2f.index.classes import ClassRegistry

MAX_CLASSES = 100_000
MAX_TASKS = 10_000


class TaskSplit:
    """Splits classes into a number of tasks, or into the tasks that `data.tasks` lists by name."""

    def __init__(self, options: DataOptions) -> None:
        """Domains and streams have a single task, whatever `data.tasks` says."""
        self.options = options if options.scenario == "classes" else DataOptions("folders", tasks=1)
        tasks = self.options.tasks
        if self.options.first_task and not (isinstance(tasks, int) and tasks >= 2):
            raise InputError("data.first_task needs data.tasks to be a number, of 2 or more.")
        self.count = tasks if isinstance(tasks, int) else len(tasks)
        self.listed = listed_tasks(self.options)

    def of(self, classes: Sequence[str], model: ClassRegistry) -> list[list[str]]:
        """Return the tasks that these new classes add. Only an update may add a single class."""
        listed = [[name for name in task if name not in model] for task in self.listed]
        if model.tasks and len(classes) < 2 and self.count == 1 and listed in ([], [[*classes]]):
            tasks = [[*classes]] if classes else []
        elif listed:
            _check_listed(tasks := [*filter(None, listed)], classes)
        else:
            seed, first = self.options.class_order_seed, self.options.first_task
            tasks = split_classes(classes, self.count, seed, first)
        require_within_limits([*model.tasks, *tasks])
        return tasks


def listed_tasks(options: DataOptions) -> list[list[str]]:
    """Return the names that `data.tasks` lists, or nothing if it is a number."""
    if isinstance(options.tasks, int):
        return []
    if options.tasks and options.class_order_seed is not None:
        raise InputError(
            "data.tasks lists the classes in an order, and data.class_order_seed would shuffle "
            "them. Pass --data.class_order_seed null, or a number of tasks."
        )
    return [[class_name(str(name)) for name in task] for task in options.tasks]


def require_within_limits(tasks: Sequence[Sized]) -> None:
    require_range("The number of tasks", len(tasks), at_least=1, at_most=MAX_TASKS)
    require_range("The number of classes", sum(map(len, tasks)), at_most=MAX_CLASSES)


def split_classes(
    classes: Sequence[str], tasks: int, order_seed: int | None, first: int | None = None
) -> list[list[str]]:
    """Split classes evenly, after a first task of `first`. Early tasks take any remainder."""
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
    """Shuffle with NumPy's `RandomState`, which never changes and gives the papers' orders."""
    return np.arange(count) if seed is None else np.random.RandomState(seed).permutation(count)


def _check_listed(tasks: Sequence[Sequence[str]], classes: Sequence[str]) -> None:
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
