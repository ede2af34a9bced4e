"""One row of the accuracy matrices."""

from typing import NamedTuple

import torch
from torchmetrics.classification import MulticlassStatScores

from rp2f.data.module import Place, TaskData
from rp2f.methods import Method
from rp2f.networks.normalisation import measuring
from rp2f.results.record import SETTINGS
from rp2f.results.scores import Row


class Scores(NamedTuple):
    rows: dict[str, Row]
    images: list[int]  # how many were scored of each task


@torch.no_grad()
def score(
    method: Method, data: TaskData, tasks: int, place: Place, *, batch_statistics: bool = False
) -> Scores:
    """Task-IL and Class-IL accuracy on each of the first `tasks` tasks, in float32.

    Each process scores its own share of the images, and torchmetrics adds up the counts.
    `batch_statistics` changes the method's running statistics, so the method is of no use after.
    """
    sizes = [len(classes) for classes in data.tasks[:tasks]]
    seen = sum(sizes)
    rows: dict[str, Row] = {key: [] for key in SETTINGS}
    totals = []
    with measuring(method, batch_statistics=batch_statistics):
        for task in range(tasks):
            counts = {key: _counter(seen, place) for key in SETTINGS}
            for images, labels, _ in data.scored_batches(task, place):
                logits, task_logits = method.both_logits(images, task)
                counts["task_il"].update(task_logits.argmax(1), labels)
                counts["class_il"].update(logits[:, :seen].argmax(1), labels + sum(sizes[:task]))
            for key, counter in counts.items():
                correct, *_, total = counter.compute().flatten().tolist()
                rows[key].append(100 * correct / total if total else None)
            totals.append(total)
    return Scores(rows, totals)


def _counter(classes: int, place: Place) -> MulticlassStatScores:
    # Whole counts keep a percentage exact, which MulticlassAccuracy's float32 does not.
    counter = MulticlassStatScores(classes, average="micro", ignore_index=-1, validate_args=False)
    counter.to(place.device)
    ignored = torch.tensor([-1], device=place.device)
    counter.update(ignored, ignored)  # a process may get no images, and torchmetrics would warn
    return counter
