"""A run's accuracies, and `results.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.results.analyses import Analyses
from rp2f.results.scores import Matrix, acc, bwt

FORMAT = 1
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

    @property
    def learnt(self) -> int:
        """How many tasks have been scored."""
        matrix = self.matrices["task_il"]
        return len(matrix[-1]) if matrix else 0

    @classmethod
    def read(cls, path: Path) -> "Record":
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for results.")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{path} has format {stored['format']}, which needs a newer rp2f.")
            given = {key: stored[key] for key in ("method", "seed", "tasks")}
            given |= {"split": "test", "config": {}} | {
                key: stored[key] for key in _KINDS if key in stored
            }
            for key, value in given.items():
                if not isinstance(value, _KINDS[key]):
                    raise TypeError(f"{key} is of the wrong kind")
            record = cls(**given, matrices={key: stored[key]["matrix"] for key in SETTINGS})
            record._check()
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} does not hold rp2f's results: {cause}.") from error
        record.finished = stored.get("finished", True) and record.learnt == len(record.tasks)
        return record

    def _check(self) -> None:
        shapes = {tuple(map(len, matrix)) for matrix in self.matrices.values()}
        cells = [c for rows in self.matrices.values() for r in rows for c in r if c is not None]
        sizes = [self.seconds, self.stored_numbers, *(self.singular_values or [])]
        for tasks in self.analyses.values():
            if not all(0 < int(task) <= len(self.tasks) for task in dict.keys(tasks)):
                raise ValueError("its analyses are of tasks that it lacks")
            sizes += [value for values in tasks.values() for value in values]
        if not (
            shapes <= {tuple(range(1, self.learnt + 1)), (self.learnt,)}
            and len(shapes) == 1
            and 0 < self.learnt <= len(self.tasks)
            and all(isinstance(task, list) and task for task in self.tasks)
            and all(0 <= cell <= 100 for cell in cells)
            and all(0 <= size < 2**63 for size in sizes)
        ):
            raise ValueError("its matrices, tasks or sizes are impossible")

    def write(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "method": self.method,
            "seed": self.seed,
            "finished": self.finished,
            "split": self.split,
            "batch_statistics": self.batch_statistics,
            **{
                key: {"acc": acc(matrix), "bwt": bwt(matrix), "matrix": matrix}
                for key, matrix in self.matrices.items()
            },
            "seconds": self.seconds,
            "stored_numbers": self.stored_numbers,
            "singular_values": self.singular_values,
            "unrelated": self.unrelated,
            "analyses": self.analyses,
            "tasks": self.tasks,
            "config": self.config,
        }
        write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
