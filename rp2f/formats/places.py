"""`places.json`: what a run needs to know of its machine, and a checkpoint does not reveal."""

import json
import operator
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from rp2f.atomic import write_atomically
from rp2f.data.origin import Origin
from rp2f.errors import InputError
from rp2f.formats.checkpoint import FORMAT, Checkpoint
from rp2f.formats.migrations.origin import OriginWithoutDigests
from rp2f.formats.migrations.settings import settings_from_format_2
from rp2f.options.data import DatasetName
from rp2f.options.settings import Settings, decisive

_BEGINNING = re.compile(rb'\s*\{\s*"format":\s*\d+,\s*"settings":')
_FIELDS: dict[str, Any] = {
    "dataset": str,
    "root": str | None,
    "columns": list | tuple,
    "unrecorded": list,
    "held_out": dict | None,
    "images": str | None,
}


def write_places(
    path: Path, settings: Settings, tasks: list[list[str]], origins: Sequence[Origin]
) -> None:
    """`tasks` are those that the model in the folder has once its run is complete."""
    places = [{name: getattr(each, name) for name in _FIELDS} for each in origins]
    content = {"format": FORMAT, "settings": settings, "tasks": tasks, "places": places}
    write_atomically(path, json.dumps(content).encode())


def read_places(path: Path, checkpoint: Checkpoint) -> tuple[Settings, list[Origin]] | None:
    """The run's whole settings and its places, unless the file is missing or another run's."""
    model = checkpoint.model
    try:
        if not (stored := checkpoint.folder):
            stored = json.loads(path.read_bytes()) if _is_ours(path) else None
            if not (stored and _leads_to(model.tasks, stored["tasks"])):
                return None
        settings, origins = stored["settings"], [origin_of(**place) for place in stored["places"]]
        settings = settings_from_format_2(settings) if stored["format"] < 3 else settings
        whole, own = decisive(settings), decisive(model.settings)
        operator.index(settings["data"]["eval_batch_size"])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{checkpoint.path if checkpoint.folder else path} is damaged.") from error
    return (settings, origins) if all(whole.get(key) == own[key] for key in own) else None


def _is_ours(path: Path) -> bool:
    """Other programs also have files of this name, and a checkpoint may lie below one."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_BEGINNING.match(file.read(100)))


def _leads_to(tasks: list[list[str]], final: list[list[str]]) -> bool:
    """In a stream, the last task is still growing."""
    *done, last = tasks
    return (
        len(final) >= len(tasks) and [*final[: len(done)], final[len(done)][: len(last)]] == tasks
    )


def origin_of(**place: Any) -> Origin:
    origin = (OriginWithoutDigests if place["unrecorded"] else Origin)(**place)
    typed = all(isinstance(getattr(origin, name), kind) for name, kind in _FIELDS.items())
    names = (*origin.columns, *origin.unrecorded)
    if not (typed and len(origin.columns) == 2 and all(isinstance(name, str) for name in names)):
        raise ValueError
    if origin.dataset not in get_args(DatasetName):
        raise ValueError
    return origin
