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
    """None of a table's files exists."""

    def __init__(self, message: str, count: int) -> None:
        super().__init__(message)
        self.count = count


def find_files(table: Path, rows: Sequence[Row], images: str | None) -> list[str]:
    """Return each row's file. One that does not exist is reported when it is read."""
    if images is None:
        found = [*_beside(table, rows)]
        folder, advice = table.parent, "Pass --data.images with the folder that holds them."
    else:
        if not (folder := Path(images).expanduser()).is_dir():
            raise InputError(f"--data.images {folder} is no folder.")
        index = _FolderIndex(folder)
        found = [index.match(table, row) for row in rows]
        advice = f"None is under --data.images {folder}."
    if not any(found):
        raise ImagesGone(
            f"Cannot find the images of {table}, such as {rows[0].path!r}. {advice}", len(rows)
        )
    return [str(file or folder / row.path) for file, row in zip(found, rows, strict=True)]


def _beside(table: Path, rows: Sequence[Row]) -> Iterator[Path | None]:
    """Paths are relative to the table or to the working folder, whichever holds all of them."""
    each = [[_under(base, row.path) for row in rows] for base in (table.parent, Path())]
    whole = [found for found in each if all(found)] or each
    for row, *found in zip(rows, *whole, strict=True):
        first, *other = [*filter(None, found)] or [None]
        if first and other and other[0] and not first.samefile(other[0]):
            raise InputError(
                f"{table}, line {row.line}: {row.path} could be {first} or "
                f"{other[0].absolute()}. Run the command in the table's folder, or write whole "
                "paths."
            )
        yield first


def _under(base: Path, text: str) -> Path | None:
    typed = text.strip().replace("\\", "/")
    spellings = (text, typed, *(unicodedata.normalize(form, typed) for form in ("NFC", "NFD")))
    paths = (base / os.path.expanduser(each) for each in dict.fromkeys(spellings))  # noqa: PTH111
    return next(filter(os.path.isfile, paths), None)


class _FolderIndex:
    """The files under a folder, by their paths there, with and without an image's extension."""

    def __init__(self, folder: Path) -> None:
        self._by_path: dict[_Parts, list[str]] = {}
        self._by_ending: dict[_Parts, list[str]] = {}
        for file in files_under(folder):
            *folders, name = _parts(os.path.relpath(file, folder))
            stem, dot, extension = name.rpartition(".")
            for last in (name, *[stem] * (f"{dot}{extension}".lower() in SUFFIXES)):
                self._by_path.setdefault(parts := (*folders, last), []).append(file)
                for start in range(1, len(parts)):
                    self._by_ending.setdefault(parts[start:], []).append(file)

    def match(self, table: Path, row: Row) -> Path | None:
        files = self._matches(_parts(row.path)) or self._matches(_parts(unquote(row.path)))
        if files[1:]:
            raise InputError(
                f"{table}, line {row.line}: {row.path} could be any of {first_few(files)}. "
                "Give more of its path, or its extension."
            )
        return Path(files[0]) if files else None

    def _matches(self, parts: _Parts) -> list[str]:
        """Return the file at this path, or else those whose paths end like it or end it."""
        endings = (parts[start:] for start in range(1, len(parts)))
        shorter = [file for ending in endings for file in self._by_path.get(ending, [])]
        return self._by_path.get(parts) or [*shorter, *self._by_ending.get(parts, [])]


def _parts(path: str) -> _Parts:
    names = unicodedata.normalize("NFC", path.strip()).replace("\\", "/").split("/")
    return tuple(name for name in names if name not in ("", "."))
