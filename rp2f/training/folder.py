"""A run's folder, and the rules for continuing the run in it."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import yaml
from filelock import AcquireReturnProxy, FileLock, Timeout

from rp2f.atomic import remove_partial_files, write_atomically
from rp2f.config.settings import (
    Settings,
    differences,
    is_stored_with_model,
    result_settings,
    selected,
)
from rp2f.data.source import distinct_sources
from rp2f.errors import InputError
from rp2f.images.layout import is_among_classes
from rp2f.model.model import Model
from rp2f.storage import CONFIG_MARK, REPLACED_MARK, RUN_FILES
from rp2f.storage.migrations.settings import (
    migrated_settings,
)
from rp2f.storage.stored_run import StoredRun, write_places

if TYPE_CHECKING:  # `edit` and `merge` do without Lightning
    from rp2f.data.module import TaskDataModule

_OR_ANEW = "choose another --run_dir, or pass --restart true to train again."


class RunFolder:
    """The files of one run, or of a model that `edit` or `merge` has made."""

    def __init__(self, place: str | Path) -> None:
        self.path = path = Path(place).expanduser()
        self.config, self.results, self.places = (path / name for name in RUN_FILES)
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.tensorboard = path / "tensorboard"
        self.tasks = path / "tasks"
        self._lock = path / ".lock"

    @classmethod
    def of(cls, run_dir: str | None, config: Settings, method: str) -> "RunFolder":
        """Return `run_dir`, or else a folder under `runs/` that only these settings lead to."""
        if run_dir is not None:
            return cls(run_dir)
        digest = hashlib.sha256(
            json.dumps(result_settings(config), sort_keys=True).encode()
        ).hexdigest()
        protocol = config["protocol"] or config["data"]["dataset"]
        label = re.sub(r"[^\w-]+", "_", f"{protocol}-{method}")[:60]
        stem = f"{label}-seed{config['seed_everything']}-"
        own = cls(Path("runs", stem + digest[:6]))
        others = map(cls, sorted(Path("runs").glob(stem + "[0-9a-f]" * 6)))
        # A release with other options gave the same run another digest.
        return own if own.holds_run else next((f for f in others if f._has_settings(config)), own)

    def _has_settings(self, config: Settings) -> bool:
        with suppress(OSError, yaml.YAMLError, AttributeError, TypeError):
            return not differences(
                migrated_settings(yaml.safe_load(self.config.read_bytes())), config
            )
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The operating system releases the lock when its process dies."""
        lock, is_new = self._lock, not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = _acquired(lock)
        except Timeout:
            raise InputError(f"Another rp2f process is running in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as --run_dir: {error.strerror}.") from error
        try:
            with held:
                remove_partial_files(self.checkpoint.parent)
                remove_partial_files(self.tasks)
                yield
        finally:
            if is_new and not self.holds_run:  # the input was refused, so leave nothing behind
                with suppress(OSError):
                    lock.unlink(missing_ok=True)
                    self.path.rmdir()

    @property
    def holds_run(self) -> bool:
        ours = self.config.is_file() and self.config.read_bytes().startswith(CONFIG_MARK.encode())
        return ours or self.checkpoint.exists() or self.results.exists()

    def saved_run(self, config: Settings) -> StoredRun | None:
        """Return the run to continue, or None if a new one can start without overwriting any."""
        if not self.checkpoint.exists():
            if self.results.exists():
                raise InputError(
                    f"{self.path} holds results, but {self.checkpoint} is missing. "
                    f"Restore it, {_OR_ANEW}"
                )
            for file in () if self.holds_run else filter(Path.exists, (self.config, self.places)):
                raise InputError(f"{file} would be overwritten. Choose another --run_dir.")
            return None
        try:
            saved = StoredRun.read(self.checkpoint)
            if saved.checkpoint.run is None:
                raise InputError(f"{self.checkpoint} holds a model, and not a run.")
        except InputError as error:
            raise InputError(f"{error} Restore it, {_OR_ANEW}") from error
        compared = config if saved.has_folder else selected(config, is_stored_with_model)
        self.refuse("other settings", differences(saved.settings, compared).values())
        return saved

    def refuse(self, what: str, changes: Iterable[str]) -> None:
        """Refuse to continue the run if there are any `changes`, and list them."""
        if lines := list(changes):
            heading = f"{self.path} holds a run with {what}:"
            raise InputError("\n".join([heading, *lines, f"Undo that to continue it, {_OR_ANEW}"]))

    def require_separate(self, data: "TaskDataModule") -> None:
        """Refuse a folder among the images. A public data set's root may hold runs beside them."""
        if data.options.dataset == "digits" or data.photos is not None:
            return
        splits = [*data.root.glob("train"), *data.root.glob("test"), *data.root.glob("tiny*/train")]
        read = splits if data.options.is_public else [data.root]
        is_root = self.path.resolve() == data.root.resolve()
        if is_root or any(is_among_classes(self.path, folder) for folder in read):
            raise InputError(
                f"The run's folder {self.path} would lie among the images in {data.root}. "
                "Pass a --run_dir outside it."
            )

    def require_movable(self, needed: Iterable[Path]) -> None:
        for path in needed:
            if path.resolve().is_relative_to(self.path.resolve()):
                raise InputError(
                    f"--restart would move {self.path} aside, and {path} with it. "
                    "Choose another --run_dir."
                )

    def set_aside(self) -> Path:
        """Move everything to a new folder beside this one. The lock stays, and so stays held."""
        real = self.path.resolve()
        places = (real.with_name(f"{real.name}{REPLACED_MARK}{number}") for number in count(1))
        (aside := next(place for place in places if not place.exists())).mkdir()
        # If this is cut short, what remains can still be continued.
        for entry in sorted(self.path.iterdir(), key=lambda e: e == self.checkpoint.parent):
            if entry != self._lock:
                entry.rename(aside / entry.name)
        return aside

    def write_model(self, model: Model, parents: Sequence[StoredRun]) -> None:
        """Save a model that `edit` or `merge` made, and where its parents' images are."""
        with self.locked():
            if self.holds_run or self.places.exists():
                raise InputError(f"{self.path} holds a model already. Choose another --run_dir.")
            sources = distinct_sources([source for parent in parents for source in parent.sources])
            model.save(self.checkpoint)
            write_places(self.places, parents[0].settings, model.tasks, sources)

    def write_settings(self, config: Settings, data: "TaskDataModule") -> None:
        command = "learn" if "ckpt_path" in config else "fit"
        header = f"{CONFIG_MARK} Pass this file to `rp2f {command} --config` to repeat the run.\n"
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomically(self.config, (header + text).encode())
        write_places(self.places, config, data.tasks, data.sources)


def is_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def _acquired(file: Path) -> AcquireReturnProxy:
    """Take the lock. Without `flock` it outlives a killed job, so a requeued one breaks it."""
    lock = FileLock(file)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        if not is_requeued() or _has_flock(file):
            raise
    file.unlink()
    return lock.acquire(blocking=False)


def _has_flock(file: Path) -> bool:
    import fcntl  # which Windows lacks, as it does SLURM

    with file.open("rb") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_UN)
        except OSError:
            return False
    return True
