"""A grid of settings, and the choice among them on validation images."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal

from rp2f.config.settings import as_list
from rp2f.errors import InputError, RunError, require_range
from rp2f.sweeps.job import Job

Point = dict[str, Any]

_MOST_POINTS = 10_000


@dataclass
class Search:
    """How a grid's winner is chosen.

    Args:
        validation: The share of the training images that its runs are scored on.
        tasks: The grid's runs stop after this many tasks. Null learns all.
        by: Which ACC decides. It is that of each run's own read-out.
        only: End with the choice, and do not run the winners.
    """

    validation: float = 0.1
    tasks: int | None = None
    by: Literal["class_il", "task_il"] = "class_il"
    only: bool = False

    def __post_init__(self) -> None:
        require_range("search.validation", self.validation, above=0, below=1)
        require_range("search.tasks", self.tasks if self.tasks is not None else 1, at_least=1)

    def score(self, job: Job) -> float | None:
        """Return a trial's accuracy, or None if it diverged."""
        record = job.record()
        if not (record and job.succeeded):
            return None
        if (score := record.acc(self.by)) is None:
            raise RunError(f"{job.name}: a task has no validation image. Raise search.validation.")
        return score


def points_of(label: str, grids: Sequence[Any]) -> Iterator[Point]:
    """Yield every combination of the grids, each a mapping to values or a list of mappings."""
    each = [[point for part in as_list(grid) for point in _points(label, part)] for grid in grids]
    if not all(each):
        raise InputError(f"{label}: its grid is empty.")
    seen = set()
    for parts in product(*each) if each else ():
        point = {key: value for part in parts for key, value in part.items()}
        if point_text(point) in seen:
            raise InputError(f"{label}: its grid has {point_text(point)} twice.")
        seen.add(point_text(point))
        yield point


def point_text(point: Point) -> str:
    texts = {k: v if isinstance(v, str) else json.dumps(v, default=str) for k, v in point.items()}
    return " ".join(f"{key}={text}" for key, text in texts.items())


def winner(label: str, points: Sequence[Point], scores: Sequence[float | None]) -> Point:
    """Return the first point that has the best score."""
    if not (measured := [score for score in scores if score is not None]):
        raise RunError(f"{label}: training diverged with every setting of its grid.")
    return points[scores.index(max(measured))]


def at_edge(best: Point, points: Sequence[Point]) -> list[str]:
    """Return the options for which `best` has the grid's least or largest number, unless 0."""
    found = []
    for key, value in best.items():
        numbers = {point[key] for point in points if type(point.get(key)) in (int, float)}
        if len(numbers) > 1 and value and value in (min(numbers), max(numbers)):
            found.append(key)
    return found


def _points(label: str, grid: Any) -> list[Point]:
    if not (isinstance(grid, dict) and grid):
        raise InputError(f"{label}: a grid gives options their values, as optimizer.lr: [0.1, 1].")
    axes = dict(_flat(grid))
    require_range(f"{label}: the grid's size", prod(map(len, axes.values())), at_most=_MOST_POINTS)
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _flat(grid: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, values in grid.items():
        if isinstance(values, dict) and "class_path" not in values:
            yield from _flat(values, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", as_list(values)
