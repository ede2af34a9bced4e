"""Parsing a CSV file of labels, whichever program has saved it."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rp2f.config.options import DataOptions
from rp2f.errors import InputError, first_few
from rp2f.images.names import normalise_name

MAX_BYTES = 2**31
_HEADER_WITHIN = 50  # lines that are searched for the header, as a title may stand above it
_USUAL_PATH_HEADERS = ("path", "file_name", "filename", "file_path", "filepath", "image_path")
_SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage")

_Rows = dict[int, list[str]]  # each row's cells, by line number


class Row(NamedTuple):
    line: int
    path: str
    label: str | list[str]  # the label's cell, or the headers of the one-hot columns that hold a 1
    split: str  # the cell that may say whether the row is for training or testing
    predicted_task: str | None  # the `task` cell, if `rp2f predict` wrote the file


def read_rows(file: Path, columns: Sequence[str]) -> list[Row]:
    """Read the rows below the header. `columns` are the headers of the paths and of the labels."""
    text, is_default = _read_text(file), tuple(columns) == DataOptions.columns
    path_headers = _USUAL_PATH_HEADERS if is_default else columns[:1]
    no_columns = (
        f"{file} has no columns called {columns[0]!r} and {columns[1]!r}. It begins with "
        f"{text.lstrip()[:80].partition(chr(10))[0].strip()!r}. "
        "Add that header, or pass --data.columns PATH_HEADER LABEL_HEADER."
    )
    header, rows = _read_sheet(file, text, path_headers, columns[1])
    if not header and is_default:  # the labels may be in one-hot columns
        header, rows = _read_sheet(file, text, path_headers, None)
    if (path := _column(header, *path_headers)) is None:
        raise InputError(no_columns)
    label, one_hot = _column(header, columns[1]), _one_hot_columns(rows)
    if label is None and len(one_hot) < max(2, len([*filter(None, header)]) - 1):
        hint = " If its columns of 0 and 1 are the classes, delete all others but the paths."
        raise InputError(no_columns + (hint if one_hot else ""))

    def marked(cells: list[str]) -> list[str]:
        return [header[at].strip() for at in one_hot if cells[at].strip() == "1"]

    if not is_default and label in one_hot and all(len(marked(c)) == 1 for c in rows.values()):
        names = first_few([repr(header[at].strip()) for at in one_hot])
        raise InputError(
            f"In {file}, {names} are one-hot columns, so {columns[1]!r} alone would give the "
            "classes 0 and 1. Call the column of paths 'path', and leave out --data.columns."
        )
    split = _column(header, *_SPLIT_HEADERS)
    task = None if _column(header, "confidence") is None else _column(header, "task")
    return [
        Row(
            line,
            cells[path],
            marked(cells) if label is None else cells[label],
            "" if split is None or split == label else cells[split].strip(),
            None if task is None else cells[task].strip(),
        )
        for line, cells in rows.items()
    ]


def _column(header: list[str], *names: str) -> int | None:
    """Return the position of the first of these names that is in the header."""
    present = [*map(normalise_name, header)]
    return next((present.index(n) for n in map(normalise_name, names) if n in present), None)


def _one_hot_columns(rows: _Rows) -> list[int]:
    """Return the columns that hold only 0 and 1, if there are several and any holds a 1."""
    values = [{*map(str.strip, column)} for column in zip(*rows.values(), strict=True)]
    found = [at for at, distinct_sources in enumerate(values) if distinct_sources <= {"0", "1"}]
    return found if len(found) > 1 and any("1" in values[at] for at in found) else []


def _read_text(file: Path) -> str:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over 2 GiB, too large for a table of labels.")
    if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a workbook. Save its sheet as CSV UTF-8.")
    content = file.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file} is neither a folder nor UTF-8 text (line {line}), and its letters could be "
            "read in several ways. Save a table as CSV UTF-8."
        ) from error


def _read_sheet(
    file: Path, text: str, path_headers: Sequence[str], label: str | None
) -> tuple[list[str], _Rows]:
    """Return the header and the rows, split at the delimiter under which these headers appear."""
    for delimiter in ",;\t|":
        for line, cells in _parse(file, text, delimiter, strict=False):
            header = [*map(normalise_name, cells)]
            paths = [name for name in path_headers if normalise_name(name) in header]
            if paths and (label is None or normalise_name(label) in header):
                needed = [paths[0], label] if label else paths[:1]
                twice = first_few([repr(n) for n in needed if header.count(normalise_name(n)) > 1])
                if twice:
                    raise InputError(f"{file}, line {line}: two columns are called {twice}.")
                used = {*map(normalise_name, [*needed, *_SPLIT_HEADERS])} if label else {*header}
                return cells, _rows_below(file, text, delimiter, line, header, used)
            if line > _HEADER_WITHIN:
                break
    return [], {}


def _rows_below(
    file: Path, text: str, delimiter: str, start: int, header: list[str], used: set[str]
) -> _Rows:
    """Return the rows after line `start`, each as long as the header.

    In concatenated files the header comes again. A row that repeats its `used` names is skipped.
    """
    rows = {}
    for line, cells in _parse(file, text, delimiter):
        if line <= start or not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{file}, line {line} has more cells than the header. "
                f"Put quotes around a name that contains {delimiter!r}."
            )
        cells = [*cells, *[""] * len(header)][: len(header)]
        if any(normalise_name(cells[at]) != name for at, name in enumerate(header) if name in used):
            rows[line] = cells
    return rows


def _parse(
    file: Path, text: str, delimiter: str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in rows:
            yield line, cells
            line = rows.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{file}, line {line} is not valid CSV: {error}.") from error
