"""Listing the images of each class from a CSV file, and interpreting its label cells."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rp2f.config.options import DataOptions
from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images.csv_paths import find_files
from rp2f.images.csv_rows import Row, read_rows
from rp2f.images.names import UNLABELLED, Split, class_name, normalise_name, split_name, usable_name
from rp2f.images.spreadsheets import SpreadsheetRewrites
from rp2f.results.csv_text import looks_like_formula

# These may be a class's name on a folder, which somebody made on purpose, but hardly in a cell.
_EMPTY_CELL = re.compile(r"|None|null|NA|(?i:n/a)|[-?\N{EN DASH}\N{EM DASH}]|\[\]|\{\}")
# A spreadsheet's errors in several languages, such as #N/A, #NV, #REF! and #WERT!.
_CELL_ERROR = re.compile(r"#(\w/\w|NV|SAKNAS!?|YOK|[^\W\d][\w/]*[!?]|[¡¿].+)|Err:\d{3}")


class Table(NamedTuple):
    train: dict[str, list[str]]  # the files of each class
    test: dict[str, list[str]]  # empty unless a column marks rows for testing or validation
    predicted: dict[str, str] | None  # each file's `task` cell, if `rp2f predict` wrote the table


def read_table(file: Path, options: DataOptions, known: Collection[str], warn: Warn) -> Table:
    """List a CSV file's images by class. `known` are the names of a model's classes."""
    rows = _labelled_rows(file, read_rows(file, options.columns), {*known}, warn)
    for row in rows:
        if not row.path.strip():
            raise InputError(f"{file}, line {row.line} has the label {row.label!r}, and no path.")
    paths = find_files(file, rows, options.images)
    splits: dict[Split, dict[str, list[str]]] = {split: {} for split in Split}
    for row, path, split in zip(rows, paths, _splits(file, rows), strict=True):
        splits[split].setdefault(str(row.label), []).append(path)
    train, test, validation = splits.values()
    if test and (unused := sum(map(len, validation.values()))):
        warn(f"Not using {counted(unused, 'validation row')} of {file}.")
    tasks = {path: row.predicted_task or "" for row, path in zip(rows, paths, strict=True)}
    return Table(train, test or validation, None if rows[0].predicted_task is None else tasks)


def _labelled_rows(file: Path, rows: Sequence[Row], known: set[str], warn: Warn) -> list[Row]:
    """Return the rows that have exactly one label, which is replaced by its class's name."""
    cells = {row.label for row in rows if isinstance(row.label, str)}
    in_use = {*map(normalise_name, cells | known)}
    split = {cell: [cell] if cell in known else _labels_in(cell.strip(), in_use) for cell in cells}
    single, several, missing = [], [], Counter[str]()
    for row in rows:
        given = split[row.label] if isinstance(row.label, str) else row.label
        labels = [label for label in given if label in known or not _means_no_label(label)]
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


def _means_no_label(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (UNLABELLED, _EMPTY_CELL, _CELL_ERROR))


def _labels_in(cell: str, in_use: Collection[str]) -> list[str]:
    """Split a cell that lists several labels. `in_use` holds all normalised labels.

    A name may contain a comma itself, so a comma only separates labels that are all in use.
    """
    if cell.startswith(("[", "{", "(")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(cell)
            if isinstance(value, dict) and len(value) == 1:
                (value,) = value.values()
            if isinstance(value, list | tuple | set) and all(type(v) in (str, int) for v in value):
                return [*dict.fromkeys(map(str, value))]
    for separators, enough in ((r"[;|\n]", any), (",", all)):
        parts = [part for each in re.split(separators, cell) if (part := each.strip())]
        if len(parts) > 1 and enough(normalise_name(part) in in_use for part in parts):
            return [*dict.fromkeys(parts)]
    return [cell]


def _class_names(labels: set[str], known: set[str], warn: Warn) -> dict[str, str]:
    """Map each label to a class name, undoing what `predict` or a spreadsheet has done to it."""
    rewritten, names = SpreadsheetRewrites(known, labels), {}
    for label in sorted(labels):
        if label in known or class_name(label) in known:
            names[label] = name = label if label in known else class_name(label)
            if others := [repr(other) for other in rewritten.candidates(name)]:
                warn(f"Kept {name!r}, though a spreadsheet also turns {first_few(others)} into it.")
        elif label.startswith("'") and _needs_apostrophe(label[1:]):
            names[label] = usable_name(label[1:]) if label[1:] not in known else label[1:]
        else:
            names[label] = name = rewritten.meaning(typed := usable_name(label))
            if name != typed:
                warn(f"Took {typed!r} for the class {name!r}, as rewritten by a spreadsheet.")
    return names


def _needs_apostrophe(text: str) -> bool:
    """Whether an apostrophe before this text is an escape character, and not part of a name."""
    return bool(text) and (looks_like_formula(text) or _means_no_label(text) or text[0].isdecimal())


def _splits(file: Path, rows: Sequence[Row]) -> list[Split]:
    """Return each row's split. An empty cell, or a column that names no split, means training."""
    names = {cell: split_name(cell) for cell in {row.split for row in rows}}
    splits = {cell: name.split for cell, name in names.items() if name and not name.other_words}
    for row in rows:
        if splits and row.split and row.split not in splits:
            raise InputError(
                f"{file}, line {row.line}: the split {row.split!r} is none of train, test and val."
            )
    return [splits.get(row.split, Split.TRAIN) for row in rows]
