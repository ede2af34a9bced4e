"""One run of a study, as seen from outside its process."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rp2f.config.settings import Settings
from rp2f.errors import InputError
from rp2f.results.record import Record
from rp2f.storage.results import read_results

_ATTEMPT = "--- rp2f sweep starts this run ---\n"


@dataclass(frozen=True)
class Job:
    """The run of one variant with one seed."""

    label: str
    settings: Settings  # resolved, except that `seed` replaces theirs
    seed: int
    folder: Path
    trial: bool = False  # whether it tries a point of a grid, where diverging only means losing
    until: int | None = None  # the task after which it stops

    @property
    def name(self) -> str:
        return self.label if self.trial else f"{self.label}, seed {self.seed}"

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    def command(self, module: str) -> list[str]:
        own = {
            "seed_everything": self.seed,
            "run_dir": str(self.folder),
            "stop_after_task": self.until,
        }
        return [
            sys.executable,
            "-m",
            module,
            "fit",
            "--config",
            json.dumps(self.settings | own, ensure_ascii=False),
        ]

    def open_log(self) -> BinaryIO:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        log = self.log.open("ab", buffering=0)
        log.write(_ATTEMPT.encode())
        return log

    def record(self) -> Record | None:
        try:
            return read_results(self.folder / "results.json")
        except (InputError, OSError):  # `fit` rewrites the file from its checkpoint
            return None

    @property
    def finished(self) -> bool:
        return self.succeeded or (self.trial and "Training diverged" in self.failure())

    @property
    def succeeded(self) -> bool:
        record = self.record()
        return bool(record and (record.finished or record.learnt == self.until))

    def failure(self) -> str:
        """Return rp2f's error message at the end of the log, or else the log's last line."""
        if not self.log.exists():
            return "It never started."
        log = self.log.read_text(encoding="utf-8", errors="replace")
        text = log.rpartition(_ATTEMPT)[2].strip()
        if "rp2f fit: " in text:
            return text.rpartition("rp2f fit: ")[2]
        return f"Its last output was: {text.splitlines()[-1]}" if text else "It wrote nothing."
