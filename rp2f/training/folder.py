"""A run's folder, and the rules for continuing the run in it."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.results.settings import CONFIG_MARK, decisive, differences
from rp2f.training.checkpoint import Saved, read_checkpoint


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.results = path / "results.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.tensorboard = path / "tensorboard"

    @classmethod
    def named_after(cls, config: dict[str, Any], method: str) -> "RunFolder":
        """A folder under `runs/` that the same settings, and only they, lead to again."""
        digest = hashlib.sha256(json.dumps(decisive(config), sort_keys=True).encode()).hexdigest()
        protocol = config["protocol"] or config["data"]["dataset"]
        label = re.sub(r"[^\w-]+", "_", f"{protocol}-{method}")[:60]
        return cls(Path("runs", f"{label}-seed{config['seed_everything']}-{digest[:6]}"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The operating system releases the lock when its process dies."""
        lock, is_new = self.path / ".lock", not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(lock).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another rp2f process is running in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as --run_dir: {error.strerror}.") from error
        try:
            with held:
                yield
        finally:
            if is_new and not self.config.exists():  # the input was refused: leave nothing behind
                with suppress(OSError):
                    lock.unlink(missing_ok=True)
                    self.path.rmdir()

    def saved_run(self, config: dict[str, Any]) -> Saved | None:
        """The checkpoint to continue from, or None if there is nothing here to lose."""
        if not self.checkpoint.exists():
            if self.results.exists():
                raise InputError(
                    f"{self.path} holds results, but {self.checkpoint} is missing. "
                    "Restore it, or choose another --run_dir."
                )
            if self.config.exists() and not self.config.read_bytes().startswith(
                CONFIG_MARK.encode()
            ):
                raise InputError(f"{self.config} would be overwritten. Choose another --run_dir.")
            return None
        try:
            saved = read_checkpoint(self.checkpoint)
        except InputError as error:
            raise InputError(f"{error} Restore it, or choose another --run_dir.") from error
        if changes := differences(saved.state.record.config, config).values():
            advice = "Use the same settings to continue it, or choose another --run_dir."
            raise InputError(
                "\n".join([f"{self.path} holds a run with other settings:", *changes, advice])
            )
        return saved

    def write_config(self, config: dict[str, Any], command: str) -> None:
        header = f"{CONFIG_MARK} Pass this file to `rp2f {command} --config` to repeat the run.\n"
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, (header + text).encode())
