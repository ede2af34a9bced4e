"""Find the runs under some folders, and decide which of them a report can count."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rp2f.errors import InputError
from rp2f.reports.grouping import class_order, variant_identity
from rp2f.results.record import Record
from rp2f.storage import CONFIG_MARK, REPLACED_MARK
from rp2f.storage.results import read_results

MAX_RUNS = 100_000


def find_runs(places: Sequence[Path]) -> tuple[list[Record], list[str], list[str]]:
    """Return the runs that count, a line for each that does not, and one for each damaged file."""
    paths = {path.resolve(): path for place in places for path in _results_under(place)}
    if len(paths) > MAX_RUNS:
        raise InputError(f"There are {len(paths):,} runs, and a report takes at most {MAX_RUNS:,}.")
    records, left_out, unreadable = [], [], []
    first_paths: dict[tuple[str, int, int | None], Path] = {}
    for path in paths.values():
        if REPLACED_MARK in path.parent.name and not {path, path.parent} & set(places):
            left_out.append(f"{path.parent}: replaced by a restart")
            continue
        if not path.exists():
            left_out.append(f"{path.parent}: unfinished, no task learnt")
            continue
        try:
            record = read_results(path)
        except (InputError, OSError) as error:
            unreadable.append(str(error))
            continue
        identity = (variant_identity(record), record.seed, class_order(record))
        if not record.finished:
            progress = f"{record.learnt} of {len(record.tasks)} tasks learnt"
            left_out.append(f"{path.parent}: unfinished, {progress}")
        elif (first := first_paths.setdefault(identity, path)) != path:
            left_out.append(f"{path.parent}: the same settings and seed as {first.parent}")
        else:
            records.append(record)
    return records, left_out, unreadable


def _results_under(place: Path) -> Iterator[Path]:
    """Yield the path of each run's results, even if it has none yet. Links are followed."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if place.is_file():
        yield place
    seen = set()
    for folder, subfolders, files in os.walk(place, followlinks=True):
        path = Path(folder)
        if path.resolve() in seen:
            subfolders.clear()
            continue
        seen.add(path.resolve())
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if "results.json" in files or ("config.yaml" in files and _has_run_config(path)):
            yield path / "results.json"


def _has_run_config(folder: Path) -> bool:
    with (folder / "config.yaml").open("rb") as file:
        return file.read(len(CONFIG_MARK)) == CONFIG_MARK.encode()
