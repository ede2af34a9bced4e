"""A checkpoint together with its run's `places.json`, which has the paths that it leaves out."""

import json
import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rp2f.atomic import write_atomically
from rp2f.config.settings import Settings, result_settings
from rp2f.data.source import DataSource
from rp2f.errors import InputError
from rp2f.storage import RUN_FILES
from rp2f.storage.checkpoint import FORMAT, Checkpoint, read_checkpoint
from rp2f.storage.migrations.images import SourceWithoutDigests
from rp2f.storage.migrations.settings import migrated_settings
from rp2f.storage.results import DAMAGED
from rp2f.storage.schema import RunState

_BEGINNING = re.compile(rb'\s*\{\s*"format":\s*\d+,\s*"settings":')


@dataclass(frozen=True)
class StoredRun:
    """A checkpoint, with its run's full settings and data paths if it is in that run's folder."""

    checkpoint: Checkpoint
    settings: Settings
    sources: list[DataSource]
    has_folder: bool

    @classmethod
    def read(cls, path: str | Path) -> "StoredRun":
        checkpoint = read_checkpoint(path)
        found = _read_places(checkpoint.path.resolve().parent.parent / RUN_FILES[2], checkpoint)
        stored = cls(checkpoint, *found, has_folder=True) if found else cls.alone(checkpoint)
        if checkpoint.run:
            checkpoint.run.record.config = stored.settings
        return stored

    @classmethod
    def alone(cls, checkpoint: Checkpoint) -> "StoredRun":
        """Wrap a checkpoint that has no run folder, and so no paths to its images."""
        sources = [_source(vars(each) | {"root": None}) for each in checkpoint.model.sources]
        return cls(checkpoint, checkpoint.model.settings, sources, has_folder=False)

    @property
    def state(self) -> RunState:
        assert self.checkpoint.run
        return self.checkpoint.run


def write_places(
    path: Path, settings: Settings, tasks: list[list[str]], sources: Sequence[DataSource]
) -> None:
    """Write `places.json`. `tasks` are the model's tasks once the run is complete."""
    places = [vars(each) for each in sources]
    content = {"format": FORMAT, "settings": settings, "tasks": tasks, "places": places}
    write_atomically(path, json.dumps(content).encode())


def _read_places(path: Path, checkpoint: Checkpoint) -> tuple[Settings, list[DataSource]] | None:
    """Return the settings and data sources, or None if the file is missing or another run's."""
    model = checkpoint.model
    try:
        if not (stored := checkpoint.folder):
            stored = json.loads(path.read_bytes()) if _is_places_file(path) else None
            if not (stored and _is_prefix(model.tasks, stored["tasks"])):
                return None
        settings, sources = stored["settings"], [_source(place) for place in stored["places"]]
        settings = migrated_settings(settings) if stored["format"] < FORMAT else settings
        whole, own = result_settings(settings), result_settings(model.settings)
        operator.index(settings["data"]["eval_batch_size"])  # it is used before any parser sees it
    except DAMAGED as error:
        raise InputError(f"{checkpoint.path if checkpoint.folder else path} is damaged.") from error
    return (settings, sources) if all(whole.get(key) == own[key] for key in own) else None


def _is_places_file(path: Path) -> bool:
    """Whether rp2f wrote the file. Another program's `places.json` may lie above a checkpoint."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_BEGINNING.match(file.read(100)))


def _is_prefix(tasks: list[list[str]], final: list[list[str]]) -> bool:
    """Whether `final` begins with `tasks`, whose last one may still be growing in a stream."""
    *done, last = tasks
    n = len(done)
    return len(final) > n and final[:n] == done and final[n][: len(last)] == last


def _source(stored: dict[str, Any]) -> DataSource:
    return msgspec.convert(stored, SourceWithoutDigests if stored["unrecorded"] else DataSource)
