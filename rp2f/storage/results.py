"""Read and write `results.json`. docs/formats.md describes the keys."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.results.metrics import interval
from rp2f.results.record import EVALUATIONS, Record
from rp2f.storage.migrations.results import migrated_results

FORMAT = 3
MAX_BYTES = 2**28
# The errors that reading a damaged JSON file can raise.
DAMAGED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

_BY_READOUT = ("readouts", "top5", "running")  # the file has these under each read-out
_Kind = TypeVar("_Kind")


def checked(stored: dict[str, Any], kind: type[_Kind]) -> _Kind:
    """Build a dataclass from stored values, which must hold each field with the declared type."""
    if missing := vars(kind)["__dataclass_fields__"].keys() - stored.keys():
        raise KeyError(missing.pop())
    return msgspec.convert(stored, kind)


def results_of(record: Record) -> dict[str, Any]:
    """Return the content of `results.json`."""
    readouts: dict[str, dict[str, dict[str, Any]]] = {}
    for name, matrices in record.readouts.items():
        readouts[name] = {k: {**record.measures(k, name), "matrix": m} for k, m in matrices.items()}
        running = [*map(list, record.running[name])]
        readouts[name]["class_il"] |= {"top5s": record.top5[name], "running": running}
    fields = {key: value for key, value in vars(record).items() if key not in _BY_READOUT}
    accuracy, images = record.accuracy()
    scores: dict[str, Any] = {"accuracy": accuracy, "interval": interval(accuracy, images)}
    scores |= {"accuracy_on_all": record.accuracy_on_all(), **readouts[record.readout]}
    return {"format": FORMAT, **scores, "readouts": readouts, **fields}


def record_of(stored: dict[str, Any]) -> Record:
    """Build a record from content in the current format, or raise one of the `DAMAGED` errors."""
    readouts = stored["readouts"].items()
    by_readout = {
        "readouts": {
            name: {k: scores[k]["matrix"] for k in EVALUATIONS} for name, scores in readouts
        },
        "top5": {name: scores["class_il"]["top5s"] for name, scores in readouts},
        "running": {name: scores["class_il"]["running"] for name, scores in readouts},
    }
    record = checked(stored | by_readout, Record)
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
        record = record_of(migrated_results(stored))
        if not record.learnt:
            raise ValueError("its matrices are empty")
    except DAMAGED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} does not hold rp2f's results: {cause}.") from error
    return record
