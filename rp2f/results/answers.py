"""What a model said of each scored image."""

from collections.abc import Sequence
from typing import NamedTuple


class Answer(NamedTuple):
    task: int
    row: int  # among its task's images
    truth: int
    label: int
    confidence: float
    rank: int  # of the truth, from 1


def top_accuracy(answers: Sequence[Answer], k: int) -> float:
    return 100 * sum(answer.rank <= k for answer in answers) / len(answers)
