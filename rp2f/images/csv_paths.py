"""Finding the files that the rows of a CSV file name."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from rp2f.errors import InputError, first_few
from rp2f.images.csv_rows import Row
from rp2f.images.decoding import SUFFIXES
from rp2f.images.folders import files_under

_Parts = tuple[str, ...]


class ImagesGone(InputError):
    """None of the files that a CSV file names exists. `count` is their number."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message)
        self.count = count


def find_files(table: Path, rows: Sequence[Row], images: str | None) -> list[str]:
    """Return each row's file. A missing file is reported later, when it is read."""
    if images is None:
        found = [*_find_relative(table, rows)]
        folder, advice = table.parent, "Pass --data.images with the folder that holds them."
    else:
        if not (folder := Path(images).expanduser()).is_dir():
            raise InputError(f"--data.images {folder} is not a folder.")
        found = [*_find_under(folder, table, rows)]
        advice = f"None is under --data.images {folder}."
    if not any(found):
        raise ImagesGone(
            f"Cannot find the images of {table}, such as {rows[0].path!r}. {advice}", len(rows)
        )
    return [str(file or folder / row.path) for file, row in zip(found, rows, strict=True)]


def _find_relative(table: Path, rows: Sequence[Row]) -> Iterator[Path | None]:
    """Look relative to the table and to the working folder, preferring one that has every file."""
    by_base = [[_existing_file(base, row.path) for row in rows] for base in (table.parent, Path())]
    for row, *candidates in zip(rows, *([*filter(all, by_base)] or by_base), strict=True):
        files = [file for file in candidates if file]
        if len(files) > 1 and not files[0].samefile(files[1]):
            raise InputError(
                f"{table}, line {row.line}: {row.path} could be {files[0]} or "
                f"{files[1].absolute()}. Run the command in the table's folder, or write whole "
                "paths."
            )
        yield files[0] if files else None


def _existing_file(base: Path, text: str) -> Path | None:
    typed = text.strip().replace("\\", "/")
    spellings = (text, typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD")))
    paths = (base / os.path.expanduser(each) for each in dict.fromkeys(spellings))  # noqa: PTH111
    return next(filter(os.path.isfile, paths), None)


def _find_under(folder: Path, table: Path, rows: Sequence[Row]) -> Iterator[Path | None]:
    """Match each row to a file at any depth of a folder. A row may leave out the extension."""
    by_path: dict[_Parts, list[str]] = {}
    by_ending: dict[_Parts, list[str]] = {}
    for file in files_under(folder):
        *folders, name = _parts(os.path.relpath(file, folder))
        stem, dot, extension = name.rpartition(".")
        for last in [name, stem] if f"{dot}{extension}".lower() in SUFFIXES else [name]:
            by_path.setdefault(parts := (*folders, last), []).append(file)
            for start in range(1, len(parts)):
                by_ending.setdefault(parts[start:], []).append(file)

    def matches(parts: _Parts) -> list[str]:
        """Return the file at this path, or else those where one path is the end of the other."""
        shorter = [file for at in range(1, len(parts)) for file in by_path.get(parts[at:], [])]
        return by_path.get(parts) or [*shorter, *by_ending.get(parts, [])]

    for row in rows:
        files = matches(_parts(row.path)) or matches(_parts(unquote(row.path)))
        if len(files) > 1:
            raise InputError(
                f"{table}, line {row.line}: {row.path} could be any of {first_few(files)}. "
                "Give more of its path, or its extension."
            )
        yield Path(files[0]) if files else None


def _parts(path: str) -> _Parts:
    names = unicodedata.normalize("NFC", path.strip()).replace("\\", "/").split("/")
    return tuple(name for name in names if name not in ("", "."))
