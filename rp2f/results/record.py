"""A run's accuracies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

from rp2f.options.data import EVERY_SCENARIO
from rp2f.options.readout import is_readout_name
from rp2f.results.analyses import Analyses
from rp2f.results.scores import Matrix, Row, acc, area, bwt, forgetting

SETTINGS = {"task_il": "Task-IL", "class_il": "Class-IL"}
TOP5 = "top5"  # beside those keys, in the rows that are measured
TITLES = {
    **{"acc": "ACC", "bwt": "BWT", "average": "average", "forgetting": "forgetting"},
    **{TOP5: "top-5", "auc": "AUC"},
}
# What is reported of the choice among all classes.
MEASURES = {
    "classes": ("acc", "bwt", "average", "forgetting", TOP5),
    "domains": ("acc", "bwt", "average", "forgetting"),
    "blurry": ("acc", "auc"),
}


@dataclass
class Record:
    """What `results.json` holds, except ACC and BWT. docs/formats.md describes the keys."""

    method: str
    seed: int
    tasks: list[list[str]]
    split: str
    readouts: dict[str, dict[str, Matrix]]  # each one's matrices; the first is the run's own
    config: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    finished: bool = False
    held_out: str | None = None  # `photos` or `series`, if training folders gave scored images
    left_out: int | None = None  # how many test images are of classes that the model lacks
    batch_statistics: bool = False
    stored_numbers: int = 0
    singular_values: list[float] | None = None
    unrelated: str | None = None
    analyses: Analyses = field(default_factory=dict)
    scored: list[list[int] | None] = field(default_factory=list)
    inputs: dict[str, str | None] | None = None
    releases: list[str] = field(default_factory=list)
    revisions: list[int] = field(default_factory=list)
    change: dict[str, Any] | None = None
    scenario: str = "classes"
    domains: list[str] | None = None
    top5: dict[str, Row] = field(default_factory=dict)  # by read-out, a value for each row
    running: dict[str, list[list[float]]] = field(default_factory=dict)  # images, and accuracy

    def __post_init__(self) -> None:
        self.top5 = self.top5 or {name: [None] * len(self.scored) for name in self.readouts}
        self.running = self.running or {name: [] for name in self.readouts}

    @classmethod
    def blank(
        cls, method: str, seed: int, tasks: list[list[str]], split: str, readouts: Iterable[str]
    ) -> "Record":
        return cls(method, seed, tasks, split, {n: {key: [] for key in SETTINGS} for n in readouts})

    @property
    def readout(self) -> str:
        return next(iter(self.readouts))

    @property
    def matrices(self) -> dict[str, Matrix]:
        return self.readouts[self.readout]

    @property
    def learnt(self) -> int:
        """How many tasks have been scored."""
        matrix = self.matrices["task_il"]
        return len(matrix[-1]) if matrix else 0

    @property
    def classes(self) -> int:
        """How many those tasks have."""
        return len({*chain(*self.tasks[: self.learnt])})

    def measures(self, key: str, readout: str = "") -> dict[str, float | None]:
        """All that is reported of a matrix. The means over time need a row for every task."""
        name = readout or self.readout
        matrix = self.readouts[name][key]
        steps = [self.acc(key, row, name) for row in range(len(matrix))]
        whole = len(matrix) == self.learnt and self.scenario != "blurry"
        found = {"acc": self.acc(key, readout=name), "bwt": bwt(matrix)}
        found |= {"average": acc([steps]) if whole else None, "forgetting": forgetting(matrix)}
        if key == "class_il":
            found |= {TOP5: [None, *self.top5[name]][-1], "auc": area(self.running[name])}
        return found

    def acc(self, key: str, row: int = -1, readout: str = "") -> float | None:
        """Class-IL is one problem, in which every image counts alike. Task-IL is one a task."""
        if not (matrix := self.readouts[readout or self.readout][key]):
            return None
        return acc([matrix[row]], self.scored[row] if key == "class_il" else None)

    def add_row(self, rows: Mapping[str, Mapping[str, Row]], images: list[int] | None) -> None:
        for name, matrices in self.readouts.items():
            for key, matrix in matrices.items():
                matrix.append(rows[name][key])
            self.top5[name].append(acc([rows[name].get(TOP5, [])], images))
        self.scored.append(images)

    def add_point(self, images: int) -> None:
        """The last row's accuracies, as those after this many images of a stream."""
        for name, points in self.running.items():
            if (share := self.acc("class_il", readout=name)) is not None:
                points.append([images, share])

    def keep_rows(self, rows: slice) -> None:
        self.scored = self.scored[rows]
        self.top5 = {name: values[rows] for name, values in self.top5.items()}
        for matrices in self.readouts.values():
            matrices |= {key: matrix[rows] for key, matrix in matrices.items()}

    def accuracy(self) -> tuple[float | None, int]:
        """Among all classes, on whichever tasks' images were scored last, and their number."""
        if not self.scored or (counts := self.scored[-1]) is None:
            return self.acc("class_il"), 0
        cells = self.matrices["class_il"][-1]
        right = sum((cell or 0) * count for cell, count in zip(cells, counts, strict=True))
        return right / sum(counts) if any(counts) else None, sum(counts)

    def accuracy_on_all(self) -> float | None:
        """Return the accuracy if each image of a class that the model lacks counts as wrong."""
        share, images = self.accuracy()
        if share is None or not self.left_out:
            return share
        return share * images / (images + self.left_out)

    @property
    def scored_noun(self) -> str:
        """What a scored image is called."""
        return "held-out photo" if self.held_out else f"{self.split} image"

    def note_release(self, release: str, revision: int) -> None:
        """Of rp2f and of the method, before they train."""
        self.releases = [*dict.fromkeys([*self.releases, release])]
        self.revisions = sorted({*self.revisions, revision})

    def check(self) -> None:
        if not (self.readouts and all(map(is_readout_name, self.readouts))):
            raise ValueError("its read-outs are unknown")
        sizes = [self.seconds, self.stored_numbers, *(self.singular_values or []), *self.revisions]
        sizes.append(self.left_out or 0)
        for tasks in self.analyses.values():
            if not all(0 < int(task) <= len(self.tasks) for task in dict.keys(tasks)):
                raise ValueError("its analyses are of tasks that it lacks")
            sizes += [value for values in tasks.values() for value in values]
        for name in self.readouts:
            passed = [0, *(images for images, _ in self.running[name])]
            shares = [*filter(None, self.top5[name]), *(share for _, share in self.running[name])]
            sizes += [
                *shares,
                *(100 - s for s in shares),
                *(b - a - 1 for a, b in pairwise(passed)),
            ]
        texts = [
            *self.releases,
            *(self.domains or ()),
            *(text or "" for text in (self.inputs or {}).values()),
        ]
        if not (
            self.learnt <= len(self.tasks) == len(self.domains or self.tasks)
            and self.scenario in EVERY_SCENARIO
            and all(len(values) == len(self.scored) for values in self.top5.values())
            and all(self._is_sound(m) for each in self.readouts.values() for m in each.values())
            and all(isinstance(task, list) for task in self.tasks)
            and all(isinstance(text, str) for text in chain(*self.tasks, texts))
            and all(0 <= size < 2**63 for size in sizes)
        ):
            raise ValueError("its matrices, tasks or sizes are impossible")

    def _is_sound(self, matrix: Matrix) -> bool:
        shape, whole = [len(row) for row in matrix], [*range(1, self.learnt + 1)]
        return (
            shape == whole[len(whole) - len(shape) :]
            and len(shape) == len(self.scored)
            and all(
                cell is None or (0 <= cell <= 100 and 0 < images < 2**63)
                for row, counts in zip(matrix, self.scored, strict=True)
                for cell, images in zip(
                    row, [1] * len(row) if counts is None else counts, strict=True
                )
            )
        )
