"""Finding splits, classes and files in folders as people keep them. Nothing is opened here."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rp2f.errors import InputError

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
_TEST_NAMES = ("test", "val", "valid", "validation")


@dataclass(frozen=True)
class Layout:
    """The folders that hold the class folders. In a flat layout, `train` is the root."""

    train: Path | None
    test: Path | None
    unused: list[Path]

    @classmethod
    def of(cls, root: Path) -> "Layout":
        """A class may itself be called "train" or "test", so the names alone do not decide."""
        folders = subfolders(root)
        named = {f.name.lower(): f for f in folders if f.name.lower() in ("train", *_TEST_NAMES)}
        nested = [folder for folder in named.values() if subfolders(folder)]
        if not (len(named) == len(folders) > 0 or len(nested) > 1):
            return cls(root, None, [])
        train = named.get("train")
        test = next((named[name] for name in _TEST_NAMES if named.get(name) in nested), None)
        return cls(train, test, [folder for folder in folders if folder not in (train, test)])


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}.")
    return [Path(entry.path) for entry in _visible(folder) if entry.is_dir()]


def class_folders(folder: Path) -> dict[str, Path]:
    """By class name, in sorted order."""
    classes: dict[str, Path] = {}
    for path in subfolders(folder):
        name = class_name(path.name)
        if name.encode(errors="replace").decode() != name:
            raise InputError(f"The name of the folder {os.fsencode(path)!r} is not UTF-8.")
        if name in classes:
            raise InputError(f"{folder} has two folders whose names read {name!r}. Merge them.")
        classes[name] = path
    return dict(sorted(classes.items()))


def class_name(text: str) -> str:
    """macOS and Linux spell accented names differently."""
    return unicodedata.normalize("NFC", text)


def loose_files(folder: Path) -> int:
    return sum(not entry.is_dir() for entry in _visible(folder))


def files_under(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file at any depth, in sorted order, through links that do not lead in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from files_under(entry.path, above | {real})
        elif entry.is_file() or entry.is_symlink():  # a dead link is reported when it is read
            yield entry.path


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: class_name(entry.name))
