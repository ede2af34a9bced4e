"""Labels in a CSV file."""

import csv
import io
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from rp2f.data.names import reading, usable_name
from rp2f.errors import InputError, some
from rp2f.results.cells import looks_like_formula

MAX_BYTES = 2**31
_HEADER_WITHIN = 50  # rows, as a title may stand above it
_NO_LABEL = re.compile(r"|#(N/A|NAME\?|REF!|VALUE!|DIV/0!|NULL!|NUM!)")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")


class Row(NamedTuple):
    line: int
    path: str
    label: str


def read_table(
    file: Path, columns: Sequence[str], known: Collection[str]
) -> tuple[dict[str, list[str]], int]:
    """Each label's files, and how many rows have no label. `known` are a model's class names."""
    rows = list(_rows(file, _text(file), columns))
    labelled = [row for row in rows if not _NO_LABEL.fullmatch(row.label.strip())]
    if not labelled:
        raise InputError(f"{file} has no row with a label.")
    numbers = _by_number(known)
    names = {label: _name(label, known, numbers) for label in {row.label for row in labelled}}
    files: dict[str, list[str]] = {}
    for row, path in zip(labelled, _located(file, labelled), strict=True):
        files.setdefault(names[row.label], []).append(path)
    return files, len(rows) - len(labelled)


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


def _rows(file: Path, text: str, columns: Sequence[str]) -> Iterator[Row]:
    delimiter, start, header = _header(file, text, columns)
    at = [header.index(reading(column)) for column in columns]
    if twice := [repr(column) for column in columns if header.count(reading(column)) > 1]:
        raise InputError(f"{file}, line {start}: two columns are called {some(twice)}.")
    for line, cells in _cells(file, text, delimiter):
        if line <= start or not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(
                f"{file}, line {line} has more cells than the header. "
                f"Put quotes around a name that contains {delimiter!r}."
            )
        path, label = (cells[index] if index < len(cells) else "" for index in at)
        if [reading(path), reading(label)] != [header[index] for index in at]:  # joined files
            yield Row(line, path, label)


def _header(file: Path, text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter is the one under which a row has both headers."""
    for delimiter in ",;\t|":
        for line, cells in _cells(file, text, delimiter, strict=False):
            if {*map(reading, columns)} <= {*map(reading, cells)}:
                return delimiter, line, [*map(reading, cells)]
            if line > _HEADER_WITHIN:
                break
    raise InputError(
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


def _name(label: str, known: Collection[str], numbers: dict[Decimal, list[str]]) -> str:
    """Undo what `predict` and a spreadsheet do to a name: a formula's apostrophe, and 007 as 7."""
    if label.startswith("'") and looks_like_formula(label[1:]) and label not in known:
        label = label[1:]
    if label not in known and _unmangled(label) in known:
        return _unmangled(label)
    if (name := label if label in known else usable_name(label)) not in known and _NUMBER.fullmatch(
        name
    ):
        alike = numbers.get(Decimal(name.replace(",", ".")), [])
        if alike[1:]:
            raise InputError(f"The label {name!r} could be any of the classes {some(alike)}.")
        return alike[0] if alike else name
    return name


def _unmangled(text: str) -> str:
    """Excel opens `predict`'s UTF-8 as Windows-1252, and may save crème as crÃ¨me."""
    try:
        return text.encode("cp1252").decode()
    except UnicodeError:
        return text


def _by_number(names: Collection[str]) -> dict[Decimal, list[str]]:
    found: dict[Decimal, list[str]] = {}
    for name in filter(_NUMBER.fullmatch, names):
        found.setdefault(Decimal(name.replace(",", ".")), []).append(name)
    return found


def _located(file: Path, rows: Sequence[Row]) -> Iterator[str]:
    """A file that is in neither place is reported when it is read."""
    places = [[_under(base, row.path) for row in rows] for base in (file.parent, Path())]
    whole = [found for found in places if all(found)] or places
    for row, *found in zip(rows, *whole, strict=True):
        if not row.path.strip():
            raise InputError(f"{file}, line {row.line} has the label {row.label!r}, and no path.")
        first, *other = [*filter(None, found)] or [file.parent / row.path]
        if other and not first.samefile(other[0]):
            raise InputError(
                f"{file}, line {row.line}: {row.path} could be {first} or {other[0].absolute()}. "
                "Run the command in the table's folder, or write whole paths."
            )
        yield str(first)


def _under(base: Path, text: str) -> Path | None:
    typed = text.strip().replace("\\", "/")
    spellings = (text, typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD")))
    spellings += (_unmangled(typed),)
    paths = (base / os.path.expanduser(each) for each in dict.fromkeys(spellings))  # noqa: PTH111
    return next(filter(os.path.isfile, paths), None)
