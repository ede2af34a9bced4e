"""A run's accuracies, and `results.json`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.results.analyses import Analyses
from rp2f.results.migration import record_from_format_1
from rp2f.results.scores import Matrix, Row, acc, bwt

FORMAT = 2
SETTINGS = {"task_il": "Task-IL", "class_il": "Class-IL"}
MAX_BYTES = 2**28

_KINDS: dict[str, Any] = {
    "method": str,
    "seed": int,
    "tasks": list,
    "split": str,
    "config": dict,
    "seconds": int | float,
    "batch_statistics": bool,
    "stored_numbers": int,
    "singular_values": list | None,
    "unrelated": str | None,
    "analyses": dict,
    "scored": list,
    "inputs": dict | None,
    "releases": list,
    "revisions": list,
}


@dataclass
class Record:
    """What `results.json` holds, except ACC and BWT. docs/formats.md describes the keys."""

    method: str
    seed: int
    tasks: list[list[str]]
    split: str
    config: dict[str, Any]
    matrices: dict[str, Matrix] = field(default_factory=lambda: {key: [] for key in SETTINGS})
    seconds: float = 0.0
    finished: bool = False
    batch_statistics: bool = False
    stored_numbers: int = 0
    singular_values: list[float] | None = None
    unrelated: str | None = None
    analyses: Analyses = field(default_factory=dict)
    scored: list[list[int] | None] = field(default_factory=list)
    inputs: dict[str, str | None] | None = None
    releases: list[str] = field(default_factory=list)
    revisions: list[int] = field(default_factory=list)

    @property
    def learnt(self) -> int:
        """How many tasks have been scored."""
        matrix = self.matrices["task_il"]
        return len(matrix[-1]) if matrix else 0

    def acc(self, key: str, row: int = -1) -> float | None:
        """Class-IL is one problem, in which every image counts alike. Task-IL is one a task."""
        return acc([self.matrices[key][row]], self.scored[row] if key == "class_il" else None)

    def add_row(self, rows: Mapping[str, Row], images: list[int] | None) -> None:
        for key, row in rows.items():
            self.matrices[key].append(row)
        self.scored.append(images)

    def note_release(self, release: str, revision: int) -> None:
        """Of rp2f and of the method, before they train."""
        self.releases = [*dict.fromkeys([*self.releases, release])]
        self.revisions = sorted({*self.revisions, revision})

    @classmethod
    def read(cls, path: Path) -> "Record":
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for results.")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{path} has format {stored['format']}, which needs a newer rp2f.")
            given = {key: stored[key] for key in ("method", "seed", "tasks")}
            matrices = {key: stored[key]["matrix"] for key in SETTINGS}
            if stored["format"] < 2:
                stored = record_from_format_1(stored, len(matrices["task_il"]))
            given |= {"split": "test", "config": {}} | {
                key: stored[key] for key in _KINDS if key in stored
            }
            record = cls(**given, matrices=matrices)
            record.check()
            if not record.learnt:
                raise ValueError("its matrices are empty")
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} does not hold rp2f's results: {cause}.") from error
        record.finished = stored.get("finished", True) and record.learnt == len(record.tasks)
        return record

    def check(self) -> None:
        for key, kind in _KINDS.items():
            if not isinstance(getattr(self, key), kind):
                raise TypeError(f"{key} is of the wrong kind")
        sizes = [self.seconds, self.stored_numbers, *(self.singular_values or []), *self.revisions]
        for tasks in self.analyses.values():
            if not all(0 < int(task) <= len(self.tasks) for task in dict.keys(tasks)):
                raise ValueError("its analyses are of tasks that it lacks")
            sizes += [value for values in tasks.values() for value in values]
        texts = [*self.releases, *(text or "" for text in (self.inputs or {}).values())]
        if not (
            self.learnt <= len(self.tasks)
            and all(self._is_sound(self.matrices[key]) for key in SETTINGS)
            and all(isinstance(task, list) and task for task in self.tasks)
            and all(isinstance(text, str) for text in chain(*self.tasks, texts))
            and all(0 <= size < 2**63 for size in sizes)
        ):
            raise ValueError("its matrices, tasks or sizes are impossible")

    def _is_sound(self, matrix: Matrix) -> bool:
        shape, whole = [len(row) for row in matrix], [*range(1, self.learnt + 1)]
        return (
            shape in (whole, whole[-1:])
            and len(shape) == len(self.scored)
            and all(
                cell is None or (0 <= cell <= 100 and 0 < images < 2**63)
                for row, counts in zip(matrix, self.scored, strict=True)
                for cell, images in zip(
                    row, [1] * len(row) if counts is None else counts, strict=True
                )
            )
        )

    def write(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "method": self.method,
            "seed": self.seed,
            "finished": self.finished,
            "split": self.split,
            "batch_statistics": self.batch_statistics,
            **{
                key: {"acc": self.acc(key), "bwt": bwt(matrix), "matrix": matrix}
                for key, matrix in self.matrices.items()
            },
            "scored": self.scored,
            "seconds": self.seconds,
            "stored_numbers": self.stored_numbers,
            "singular_values": self.singular_values,
            "unrelated": self.unrelated,
            "analyses": self.analyses,
            "tasks": self.tasks,
            "inputs": self.inputs,
            "releases": self.releases,
            "revisions": self.revisions,
            "config": self.config,
        }
        write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
