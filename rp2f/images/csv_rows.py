"""The rows of a CSV file of labels, whichever program has saved it."""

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
_HEADER_WITHIN = 50  # rows, as a title may stand above it
_USUAL_PATH_HEADERS = ("path", "file_name", "filename", "file_path", "filepath", "image_path")
_SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage")


class Row(NamedTuple):
    """The cells of a row that matter.

    Args:
        label: The label's cell or, from one-hot columns, the headers of those that hold a 1.
        split: The cell of a column that may say whether the row is for training or testing.
        predicted_task: The `task` cell, if `rp2f predict` wrote the file.
    """

    line: int
    path: str
    label: str | list[str]
    split: str
    predicted_task: str | None


class _Sheet(NamedTuple):
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its line, and as long as the header

    def column(self, *names: str) -> int | None:
        """Return the position of the first of these headers that the sheet has."""
        header = [*map(normalise_name, self.header)]
        return next(
            (header.index(name) for name in map(normalise_name, names) if name in header), None
        )

    def one_hot_columns(self) -> list[int]:
        """Return the columns that hold only 0 and 1, if there are several and they hold both."""
        values = [{cells[at].strip() for _, cells in self.rows} for at in range(len(self.header))]
        found = [at for at, own in enumerate(values) if own <= {"0", "1"}]
        return found if found[1:] and any("1" in values[at] for at in found) else []

    def marked(self, cells: list[str], columns: list[int]) -> list[str]:
        return [self.header[at].strip() for at in columns if cells[at].strip() == "1"]


def rows_of(file: Path, columns: Sequence[str]) -> list[Row]:
    """`columns` are the headers of the paths and of the labels."""
    usual = tuple(columns) == DataOptions.columns
    text, paths = _text(file), _USUAL_PATH_HEADERS if usual else columns[:1]
    sheet = _sheet(file, text, paths, columns[1]) or (usual and _sheet(file, text, paths, None))
    if not sheet or (path := sheet.column(*paths)) is None:
        raise _lacks_columns(file, text, columns)
    label, one_hot = sheet.column(columns[1]), sheet.one_hot_columns()
    if label is None and len(one_hot) < max(2, len([*filter(None, sheet.header)]) - 1):
        hint = " If its columns of 0 and 1 are the classes, delete all others but the paths."
        raise InputError(f"{_lacks_columns(file, text, columns)}{hint if one_hot else ''}")
    exclusive = all(len(sheet.marked(cells, one_hot)) == 1 for _, cells in sheet.rows)
    if not usual and label in one_hot and exclusive:
        names = first_few([repr(sheet.header[at].strip()) for at in one_hot])
        raise InputError(
            f"In {file}, {names} are one-hot columns, so {columns[1]!r} alone would give the "
            "classes 0 and 1. Call the column of paths 'path', and leave out --data.columns."
        )
    split = sheet.column(*_SPLIT_HEADERS)
    task = None if sheet.column("confidence") is None else sheet.column("task")
    return [
        Row(
            line,
            cells[path],
            sheet.marked(cells, one_hot) if label is None else cells[label],
            "" if split is None or split == label else cells[split].strip(),
            None if task is None else cells[task].strip(),
        )
        for line, cells in sheet.rows
    ]


def _text(file: Path) -> str:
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


def _sheet(file: Path, text: str, paths: Sequence[str], label: str | None) -> _Sheet | None:
    """The delimiter is the one under which a row has one of the `paths` and the `label`."""
    for delimiter in ",;\t|":
        for line, cells in _cells(file, text, delimiter, strict=False):
            header = [*map(normalise_name, cells)]
            path = next((name for name in paths if normalise_name(name) in header), None)
            if path and (label is None or normalise_name(label) in header):
                named = filter(None, (path, label))
                if twice := [
                    repr(name) for name in named if header.count(normalise_name(name)) > 1
                ]:
                    raise InputError(
                        f"{file}, line {line}: two columns are called {first_few(twice)}."
                    )
                used = (
                    {*map(normalise_name, (path, label, *_SPLIT_HEADERS))} if label else {*header}
                )
                return _Sheet(cells, [*_rows_below(file, text, delimiter, line, header, used)])
            if line > _HEADER_WITHIN:
                break
    return None


def _rows_below(
    file: Path, text: str, delimiter: str, start: int, header: list[str], used: set[str]
) -> Iterator[tuple[int, list[str]]]:
    """Where files were joined, the header comes again. Only its `used` names need be the same."""
    for line, cells in _cells(file, text, delimiter):
        if line <= start or not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{file}, line {line} has more cells than the header. "
                f"Put quotes around a name that contains {delimiter!r}."
            )
        cells = [*cells, *[""] * len(header)][: len(header)]
        named = zip(cells, header, strict=True)
        if any(normalise_name(cell) != name for cell, name in named if name in used):
            yield line, cells


def _lacks_columns(file: Path, text: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"{file} has no columns called {columns[0]!r} and {columns[1]!r}. It begins with "
        f"{text.lstrip()[:80].partition(chr(10))[0].strip()!r}. "
        "Add that header, or pass --data.columns PATH_HEADER LABEL_HEADER."
    )


def _cells(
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
