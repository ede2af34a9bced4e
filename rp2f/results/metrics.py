"""Scores from accuracy matrices. ACC and BWT follow Lopez-Paz and Ranzato (2017)."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist, fmean
from typing import Annotated, Any, NamedTuple

import msgspec

# A row holds the accuracies, in percent, on every task learnt by then; None where not measured.
Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Row = list[Percent | None]
Matrix = list[Row]


def mean(values: Sequence[float | None], weights: Sequence[float] | None = None) -> float | None:
    """Return the mean, or None if there are no values or one of them was not measured."""
    measured = [value for value in values if value is not None]
    return fmean(measured, weights) if measured and len(measured) == len(values) else None


def acc(matrix: Matrix, images: Sequence[int] | None = None) -> float | None:
    """Return the mean of the last row, weighted by each task's number of `images` if given."""
    return mean(matrix[-1], images) if matrix else None


def interval(accuracy: float | None, images: int) -> list[float] | None:
    """Return the 95% interval of Wilson (1927) for an accuracy on this many images, in percent."""
    if accuracy is None or not images:
        return None
    share, spread = accuracy / 100, NormalDist().inv_cdf(0.975) ** 2 / images
    half_width = math.sqrt(spread * max(0, share * (1 - share)) + spread**2 / 4)
    ends = ((share + spread / 2 + side) / (1 + spread) for side in (-half_width, half_width))
    return [100 * min(1, max(0, end)) for end in ends]


def bwt(matrix: Matrix) -> float | None:
    """Return the earlier tasks' mean change, from when each was learnt to the end."""
    if not matrix or len(matrix) != len(matrix[-1]):
        return None
    final = mean(matrix[-1][:-1])
    learnt = mean([row[-1] for row in matrix[:-1]])
    return None if final is None or learnt is None else final - learnt


def forgetting(matrix: Matrix) -> float | None:
    """Return the earlier tasks' mean drop from their best before the end (Chaudhry, 2018)."""
    if not matrix or len(matrix) != len(matrix[-1]) or any(None in row for row in matrix):
        return None
    best = [max(row[task] or 0 for row in matrix[task:-1]) for task in range(len(matrix) - 1)]
    return mean([top - (last or 0) for top, last in zip(best, matrix[-1], strict=False)])


def area(points: Sequence[Sequence[float]]) -> float | None:
    """Return a stream's AUC: each accuracy is weighted by the images since the previous one."""
    passed = [0, *(images for images, _ in points)]
    return mean([value for _, value in points], [b - a for a, b in pairwise(passed)])


def forgetting_ratio(row: Row, joint: Row, classes: int) -> float | None:
    """Return MUC's rho (Liu et al., 2020): 0 at joint training's accuracies, and -1 at chance."""
    chance = 100 / classes
    ratios = [
        None if own is None or best is None or best <= chance else (own - best) / (best - chance)
        for own, best in zip(row, joint, strict=True)
    ]
    return mean(ratios)


def mean_matrix(matrices: Sequence[Matrix]) -> Matrix:
    """Return the cell-by-cell mean of matrices of one shape."""
    return [[*map(mean, zip(*rows, strict=True))] for rows in zip(*matrices, strict=True)]


class Answer(NamedTuple):
    """A model's prediction for one image."""

    task: int
    row: int  # the image's position among its task's images
    truth: int
    label: int
    confidence: float
    rank: int  # where the true class comes among the predictions, from 1


def top_accuracy(answers: Sequence[Answer], k: int) -> float:
    return 100 * sum(answer.rank <= k for answer in answers) / len(answers)


def per_class_scores(
    classes: Sequence[str], answers: Sequence[Answer]
) -> dict[str, dict[str, Any]]:
    """Return each class's number of images, and its recall and precision in percent or None."""
    images, given = Counter(each.truth for each in answers), Counter(each.label for each in answers)
    right = Counter(each.label for each in answers if each.label == each.truth)
    return {
        name: {
            "images": images[label],
            "recall": 100 * right[label] / images[label] if images[label] else None,
            "precision": 100 * right[label] / given[label] if given[label] else None,
        }
        for label, name in enumerate(classes)
    }
