"""Labels in a CSV file: which photos it gives to which class."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from rp2f.config.options import DataOptions
from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images.csv_paths import find_files
from rp2f.images.csv_rows import Row, rows_of
from rp2f.images.labels import labels_in, means_no_label
from rp2f.images.names import (
    TEST,
    TRAIN,
    VALIDATION,
    class_name,
    normalise_name,
    split_name,
    usable_name,
)
from rp2f.images.spreadsheets import SpreadsheetRewrites
from rp2f.results.csv_text import looks_like_formula


class Table(NamedTuple):
    """Each label's files.

    Args:
        test: Those that a column marks for testing. It is empty without such a column.
        predicted: If `rp2f predict` wrote the table, each file's `task` cell.
    """

    train: dict[str, list[str]]
    test: dict[str, list[str]]
    predicted: dict[str, str] | None


def read_table(file: Path, options: DataOptions, known: Collection[str], warn: Warn) -> Table:
    """`known` are a model's class names. `warn` is told what is left out or renamed."""
    labelled = _labelled(file, rows_of(file, options.columns), {*known}, warn)
    for row in labelled:
        if not row.path.strip():
            raise InputError(f"{file}, line {row.line} has the label {row.label!r}, and no path.")
    paths = find_files(file, labelled, options.images)
    splits: dict[int, dict[str, list[str]]] = {TRAIN: {}, TEST: {}, VALIDATION: {}}
    for row, path, role in zip(labelled, paths, _roles(file, labelled), strict=True):
        splits[role].setdefault(str(row.label), []).append(path)
    if splits[TEST] and (unused := sum(map(len, splits[VALIDATION].values()))):
        warn(f"Not using {counted(unused, 'validation row')} of {file}.")
    tasks = {path: row.predicted_task or "" for row, path in zip(labelled, paths, strict=True)}
    predicted = None if labelled[0].predicted_task is None else tasks
    return Table(splits[TRAIN], splits[TEST] or splits[VALIDATION], predicted)


def _labelled(file: Path, rows: Sequence[Row], known: set[str], warn: Warn) -> list[Row]:
    """Return the rows that have one label, with the name of its class in its place."""
    cells = {row.label for row in rows if isinstance(row.label, str)}
    in_use = {*map(normalise_name, cells | known)}
    split = {cell: [cell] if cell in known else labels_in(cell.strip(), in_use) for cell in cells}
    single, several, missing = [], [], Counter[str]()
    for row in rows:
        given = split[row.label] if isinstance(row.label, str) else row.label
        labels = [label for label in given if label in known or not means_no_label(label)]
        if len(labels) == 1:
            single.append(row._replace(label=labels[0]))
        elif labels:
            several.append(f"{row.path} (line {row.line})")
        else:
            missing[" ".join(given)] += 1
    if not single:
        raise InputError(f"{file} has no row with {'just one' if several else 'a'} label.")
    if missing:
        marks = [repr(mark) for mark in missing if mark]
        how = f" That includes {first_few(marks)}: put an apostrophe before one that is a class."
        count = counted(missing.total(), "row")
        warn(f"Left out {count} without a label in {file}.{how if marks else ''}")
    if several:
        count = counted(len(several), "row")
        warn(f"Left out {count} with several labels in {file}: {first_few(several)}.")
    names = _class_names({str(row.label) for row in single}, known, warn)
    return [row._replace(label=names[str(row.label)]) for row in single]


def _class_names(labels: set[str], known: set[str], warn: Warn) -> dict[str, str]:
    """Undo what `predict` and a spreadsheet have done to each label."""
    rewritten, names = SpreadsheetRewrites(known, labels), {}
    for label in sorted(labels):
        if label in known or class_name(label) in known:
            names[label] = name = label if label in known else class_name(label)
            if others := [repr(other) for other in rewritten.candidates(name)]:
                warn(f"Took {name!r} as it stands. A spreadsheet saves {first_few(others)} so.")
        elif label.startswith("'") and _needs_apostrophe(label[1:]):
            names[label] = usable_name(label[1:]) if label[1:] not in known else label[1:]
        else:
            names[label] = name = rewritten.meaning(typed := usable_name(label))
            if name != typed:
                warn(f"Took {typed!r} for the class {name!r}, which a spreadsheet saves so.")
    return names


def _needs_apostrophe(text: str) -> bool:
    """Whether an apostrophe before this text marks it as text, and is no part of a name."""
    return bool(text) and (looks_like_formula(text) or means_no_label(text) or text[0].isdecimal())


def _roles(file: Path, rows: Sequence[Row]) -> list[int]:
    """A column only counts as the split if it names one. Its empty cells are for training."""
    names = {cell: split_name(cell) for cell in {row.split for row in rows}}
    roles = {cell: name.role for cell, name in names.items() if name and not name.rest}
    if roles and (odd := next((row for row in rows if row.split and row.split not in roles), None)):
        raise InputError(
            f"{file}, line {odd.line}: the split {odd.split!r} is none of train, test and val."
        )
    return [roles.get(row.split, TRAIN) for row in rows]
