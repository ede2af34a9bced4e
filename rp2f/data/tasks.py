"""Class order and the split into tasks."""

from collections.abc import Sequence

import numpy as np

from rp2f.errors import InputError


def split_classes(classes: Sequence[str], tasks: int, order_seed: int | None) -> list[list[str]]:
    """Deal the classes into tasks. If they do not divide evenly, the first tasks get one more.

    A seeded order is NumPy's `RandomState(seed).permutation`, which is frozen across NumPy's
    releases and is how the field states its class orders.
    """
    if tasks > len(classes) // 2:
        raise InputError(
            f"data.tasks is {tasks}, but a task needs at least two classes "
            f"and the data has {len(classes)}."
        )
    order = np.arange(len(classes))
    if order_seed is not None:
        order = np.random.RandomState(order_seed).permutation(len(classes))
    return [[classes[index] for index in part] for part in np.array_split(order, tasks)]
