"""`places.json`: what a run needs to know of its machine, and a checkpoint does not reveal."""

import json
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.formats.checkpoint import FORMAT, Checkpoint
from rp2f.options.settings import Settings, decisive


class Place(NamedTuple):
    """Where one of a model's sources was read. `held_out` is format 1's list of files."""

    root: str | None
    held_out: dict[str, int] | None


def write_places(path: Path, settings: Settings, origins: Sequence[Any]) -> None:
    places = [{name: getattr(each, name) for name in Place._fields} for each in origins]
    classes = [each.classes for each in origins]
    content = {"format": FORMAT, "settings": settings, "classes": classes, "places": places}
    write_atomically(path, json.dumps(content).encode())


def read_places(path: Path, checkpoint: Checkpoint) -> tuple[Settings, list[Place]] | None:
    """The run's whole settings and its places, unless the file is missing or another run's."""
    model = checkpoint.model
    try:
        if not (stored := checkpoint.folder):
            stored = json.loads(path.read_bytes()) if path.is_file() else None
            if not stored or stored["classes"] != [source.classes for source in model.sources]:
                return None
        settings, places = stored["settings"], [Place(**place) for place in stored["places"]]
        if len(places) != len(model.sources) or not all(map(_is_sound, places)):
            raise ValueError
        whole, own = decisive(settings), decisive(model.settings)
        operator.index(settings["data"]["eval_batch_size"])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{checkpoint.path if checkpoint.folder else path} is damaged.") from error
    return (settings, places) if all(whole.get(key) == own[key] for key in own) else None


def _is_sound(place: Place) -> bool:
    return isinstance(place.root, str | None) and isinstance(place.held_out, dict | None)
