"""A run's accuracies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Annotated, Any

import msgspec

from rp2f.config.options import Scenario, is_readout_name
from rp2f.results.metrics import Matrix, Percent, Row, acc, area, bwt, forgetting

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Size = Annotated[float, msgspec.Meta(ge=0, lt=2.0**63)]
EVALUATIONS = {"task_il": "Task-IL", "class_il": "Class-IL"}
TOP5 = "top5"  # the key of the top-5 accuracies, which `add_row` takes beside those two
MEASURE_TITLES = {
    **{"acc": "ACC", "bwt": "BWT", "average": "average", "forgetting": "forgetting"},
    **{TOP5: "top-5", "auc": "AUC"},
}
# The Class-IL measures that are reported in each scenario.
MEASURES = {
    "classes": ("acc", "bwt", "average", "forgetting", TOP5),
    "domains": ("acc", "bwt", "average", "forgetting"),
    "blurry": ("acc", "auc"),
}

# Values by the analysis's name, and then by the task's number (from 1, as a string).
Analyses = dict[str, dict[str, list[_Count | _Size]]]
STABILITY = "stability_histogram"  # how many weights have a stability factor between two edges
STABILITY_EDGES = [tenths / 10 for tenths in range(29)]
SOFT_LABELS = "soft_label_distances"  # L1, from the main classifier to each side classifier
TRAINED, SCORED = IMAGES = ("training images", "scored images")
DOMAINS = "images by domain"
CALLBACKS = "callbacks"
# A fingerprint of each of a run's inputs, by name. It is None if the input cannot be read now.
Inputs = dict[str, str | None]


@dataclass
class Record:
    """What `results.json` holds, except ACC and BWT. docs/formats.md describes the keys."""

    method: str
    seed: int
    tasks: list[list[str]]
    split: str
    readouts: dict[str, dict[str, Matrix]]  # matrices by read-out; the first one predicts
    config: dict[str, Any] = field(default_factory=dict)
    seconds: _Size = 0.0
    finished: bool = False
    held_out: str | None = None  # `photos` or `series`, if images were held out for scoring
    left_out: _Count | None = None  # how many test images are of classes that the model lacks
    batch_statistics: bool = False
    stored_numbers: _Count = 0
    singular_values: list[_Size] | None = None
    unrelated: str | None = None
    analyses: Analyses = field(default_factory=dict)
    scored: list[list[_Count] | None] = field(default_factory=list)
    inputs: Inputs | None = None
    releases: list[str] = field(default_factory=list)
    revisions: list[_Count] = field(default_factory=list)
    change: dict[str, Any] | None = None
    scenario: Scenario = "classes"
    domains: list[str] | None = None
    top5: dict[str, Row] = field(default_factory=dict)  # by read-out, a value for each row
    # A stream's (images seen, accuracy) points, by read-out.
    running: dict[str, list[tuple[_Count, Percent]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.top5 = self.top5 or {name: [None] * len(self.scored) for name in self.readouts}
        self.running = self.running or {name: [] for name in self.readouts}

    @classmethod
    def blank(
        cls, method: str, seed: int, tasks: list[list[str]], split: str, readouts: Iterable[str]
    ) -> "Record":
        return cls(
            method, seed, tasks, split, {n: {key: [] for key in EVALUATIONS} for n in readouts}
        )

    @property
    def readout(self) -> str:
        return next(iter(self.readouts))

    @property
    def matrices(self) -> dict[str, Matrix]:
        return self.readouts[self.readout]

    @property
    def learnt(self) -> int:
        """The number of tasks that have been learnt and scored."""
        matrix = self.matrices["task_il"]
        return len(matrix[-1]) if matrix else 0

    @property
    def classes(self) -> int:
        """The number of classes in the tasks that have been learnt."""
        return len({*chain(*self.tasks[: self.learnt])})

    def measures(self, key: str, readout: str = "") -> dict[str, float | None]:
        """Return all measures of a matrix. Those over time are None without a row for each task."""
        name = readout or self.readout
        matrix = self.readouts[name][key]
        steps = [self.acc(key, row, name) for row in range(len(matrix))]
        complete = len(matrix) == self.learnt and self.scenario != "blurry"
        values = {"acc": self.acc(key, readout=name), "bwt": bwt(matrix)}
        values |= {"average": acc([steps]) if complete else None, "forgetting": forgetting(matrix)}
        if key == "class_il":
            values |= {TOP5: [None, *self.top5[name]][-1], "auc": area(self.running[name])}
        return values

    def acc(self, key: str, row: int = -1, readout: str = "") -> float | None:
        """Return a row's ACC: a mean over images for Class-IL, and over tasks for Task-IL."""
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
        """Record the last row's accuracy as that after this many images of a stream."""
        for name, points in self.running.items():
            if (percent := self.acc("class_il", readout=name)) is not None:
                points.append((images, percent))

    def keep_rows(self, rows: slice) -> None:
        self.scored = self.scored[rows]
        self.top5 = {name: values[rows] for name, values in self.top5.items()}
        for matrices in self.readouts.values():
            matrices |= {key: matrix[rows] for key, matrix in matrices.items()}

    def accuracy(self) -> tuple[float | None, int]:
        """Return the latest accuracy among all classes, and the number of images behind it."""
        if not self.scored or (counts := self.scored[-1]) is None:
            return self.acc("class_il"), 0
        cells = self.matrices["class_il"][-1]
        right = sum((cell or 0) * count for cell, count in zip(cells, counts, strict=True))
        return right / sum(counts) if any(counts) else None, sum(counts)

    def accuracy_on_all(self) -> float | None:
        """Return the accuracy if each image of a class that the model lacks counts as wrong."""
        percent, images = self.accuracy()
        if percent is None or not self.left_out:
            return percent
        return percent * images / (images + self.left_out)

    @property
    def scored_noun(self) -> str:
        """The name of a scored image in messages."""
        return "held-out photo" if self.held_out else f"{self.split} image"

    def note_release(self, release: str, revision: int) -> None:
        """Record the release of rp2f and the revision of the method that are about to train."""
        self.releases = [*dict.fromkeys([*self.releases, release])]
        self.revisions = sorted({*self.revisions, revision})

    def check(self) -> None:
        """Raise ValueError if the fields of a stored record do not agree with each other."""
        if not (self.readouts and all(map(is_readout_name, self.readouts))):
            raise ValueError("it has no read-out, or one with an invalid name")
        if not all(0 < int(t) <= len(self.tasks) for each in self.analyses.values() for t in each):
            raise ValueError("it has an analysis of a task that does not exist")
        passed = ([0, *(images for images, _ in points)] for points in self.running.values())
        if not (
            self.learnt <= len(self.tasks) == len(self.domains or self.tasks)
            and all(len(values) == len(self.scored) for values in self.top5.values())
            and all(self._is_valid(m) for each in self.readouts.values() for m in each.values())
            and all(a < b for each in passed for a, b in pairwise(each))
        ):
            raise ValueError("its matrices, tasks or sizes are impossible")

    def _is_valid(self, matrix: Matrix) -> bool:
        """Whether the matrix is the end of a triangle, and each accuracy has images behind it."""
        for row, counts in zip(matrix, self.scored, strict=True):
            cells = [] if counts is None else zip(row, counts, strict=True)
            if any(cell is not None and not images for cell, images in cells):
                return False
        return [*map(len, matrix)] == [*range(1, self.learnt + 1)][self.learnt - len(matrix) :]
