"""What a model said of each scored image."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple


class Answer(NamedTuple):
    task: int
    row: int  # among its task's images
    truth: int
    label: int
    confidence: float
    rank: int  # of the truth, from 1


def top_accuracy(answers: Sequence[Answer], k: int) -> float:
    return 100 * sum(answer.rank <= k for answer in answers) / len(answers)


def each_class(classes: Sequence[str], answers: Sequence[Answer]) -> dict[str, dict[str, Any]]:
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
