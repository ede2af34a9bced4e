"""`results.json`. docs/formats.md describes the keys."""

import json
from pathlib import Path
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.formats.migrations.results import results_from_format_1, results_from_format_2
from rp2f.results.record import SETTINGS, Record
from rp2f.results.scores import interval

FORMAT = 3
MAX_BYTES = 2**28

_FIELDS: dict[str, Any] = {
    "method": str,
    "seed": int,
    "finished": bool,
    "split": str,
    "held_out": str | None,
    "left_out": int | None,
    "batch_statistics": bool,
    "scored": list,
    "seconds": int | float,
    "stored_numbers": int,
    "singular_values": list | None,
    "unrelated": str | None,
    "analyses": dict,
    "scenario": str,
    "tasks": list,
    "domains": list | None,
    "inputs": dict | None,
    "releases": list,
    "revisions": list,
    "change": dict | None,
    "config": dict,
}


def results_of(record: Record) -> dict[str, Any]:
    readouts: dict[str, dict[str, dict[str, Any]]] = {}
    for name, matrices in record.readouts.items():
        readouts[name] = {k: {**record.measures(k, name), "matrix": m} for k, m in matrices.items()}
        readouts[name]["class_il"] |= {"top5s": record.top5[name], "running": record.running[name]}
    fields = {key: getattr(record, key) for key in _FIELDS}
    accuracy, images = record.accuracy()
    own: dict[str, Any] = {"accuracy": accuracy, "interval": interval(accuracy, images)}
    own |= {"accuracy_on_all": record.accuracy_on_all(), **readouts[record.readout]}
    return {"format": FORMAT, **own, "readouts": readouts, **fields}


def record_of(stored: dict[str, Any]) -> Record:
    """From today's format. Raises one of Python's own errors for what is not."""
    for key, kind in _FIELDS.items():
        if not isinstance(stored[key], kind):
            raise TypeError(f"{key} is of the wrong kind")
    readouts = {
        name: {key: scores[key]["matrix"] for key in SETTINGS}
        for name, scores in dict.items(stored["readouts"])
    }
    record = Record(readouts=readouts, **{key: stored[key] for key in _FIELDS})
    for name, scores in stored["readouts"].items():
        record.top5[name] = list(scores["class_il"]["top5s"])
        record.running[name] = list(scores["class_il"]["running"])
    record.check()
    record.finished &= record.learnt == len(record.tasks)
    return record


def write_results(path: Path, record: Record, **more: Any) -> None:
    write_atomically(path, (json.dumps(results_of(record) | more, indent=2) + "\n").encode())


def read_results(path: Path) -> Record:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for results.")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} has format {stored['format']}, which needs a newer rp2f.")
        stated = stored["format"]
        stored = results_from_format_1(stored) if stated < 2 else stored
        record = record_of(results_from_format_2(stored) if stated < 3 else stored)
        if not record.learnt:
            raise ValueError("its matrices are empty")
    except (
        *(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError),
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} does not hold rp2f's results: {cause}.") from error
    return record
