"""A run's accuracies, and `results.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.results.scores import Matrix, acc, bwt

FORMAT = 1
SETTINGS = {"task_il": "Task-IL", "class_il": "Class-IL"}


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

    @property
    def learnt(self) -> int:
        """How many tasks have been scored."""
        matrix = self.matrices["task_il"]
        return len(matrix[-1]) if matrix else 0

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
            "tasks": self.tasks,
            "config": self.config,
        }
        write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())
