"""The runs under some folders, and which of them a report can count."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rp2f.errors import InputError
from rp2f.reports.grouping import identity, order_of
from rp2f.results.record import Record
from rp2f.storage import CONFIG_MARK, SET_ASIDE
from rp2f.storage.results import read_results

MAX_RUNS = 100_000


@dataclass
class Found:
    """`left_out` and `unreadable` hold a line for each run that is not among the `records`."""

    records: list[Record] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


def find_runs(places: Sequence[Path]) -> Found:
    paths = {path.resolve(): path for place in places for path in _results_under(place)}
    if len(paths) > MAX_RUNS:
        raise InputError(f"There are {len(paths):,} runs, and a report takes {MAX_RUNS:,}.")
    found, first = Found(), dict[tuple[str, int, int | None], Path]()
    for path in paths.values():
        if SET_ASIDE in path.parent.name and not {path, path.parent} & set(places):
            found.left_out.append(f"{path.parent}: replaced by a restart")
            continue
        if not path.exists():
            found.left_out.append(f"{path.parent}: unfinished, no task learnt")
            continue
        try:
            record = read_results(path)
        except (InputError, OSError) as error:
            found.unreadable.append(str(error))
            continue
        repeat = (identity(record), record.seed, order_of(record))
        if not record.finished:
            progress = f"{record.learnt} of {len(record.tasks)} tasks learnt"
            found.left_out.append(f"{path.parent}: unfinished, {progress}")
        elif (twin := first.setdefault(repeat, path)) != path:
            found.left_out.append(f"{path.parent}: the same settings and seed as {twin.parent}")
        else:
            found.records.append(record)
    return found


def _results_under(place: Path) -> Iterator[Path]:
    """Where each run's results are or will be. Links are followed, each folder once."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if place.is_file():
        yield place
    seen = set()
    for folder, inner, files in os.walk(place, followlinks=True):
        path = Path(folder)
        if path.resolve() in seen:
            inner.clear()
            continue
        seen.add(path.resolve())
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        if "results.json" in files or ("config.yaml" in files and _is_ours(path / "config.yaml")):
            yield path / "results.json"


def _is_ours(config: Path) -> bool:
    with config.open("rb") as file:
        return file.read(len(CONFIG_MARK)) == CONFIG_MARK.encode()
