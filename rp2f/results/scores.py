"""ACC and BWT (Lopez-Paz and Ranzato, 2017) from an accuracy matrix."""

from collections.abc import Sequence
from statistics import fmean

# A row holds the accuracies, in percent, on every task learnt by then; None where not measured.
Row = list[float | None]
Matrix = list[Row]


def acc(matrix: Matrix) -> float | None:
    """The mean of the last row."""
    return _mean(matrix[-1]) if matrix else None


def bwt(matrix: Matrix) -> float | None:
    """The mean change of each task but the last, from when it was learnt to the end."""
    if not matrix or len(matrix) != len(matrix[-1]):
        return None
    final = _mean(matrix[-1][:-1])
    learnt = _mean([row[-1] for row in matrix[:-1]])
    return None if final is None or learnt is None else final - learnt


def _mean(values: Sequence[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured and len(measured) == len(values) else None
