"""Listing class folders and the files in them. Nothing is opened here."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rp2f.errors import InputError
from rp2f.images.names import class_name, normalise_name, split_name

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
_OF_PROGRAMS = re.compile(r"\.(_|@|apple|ipynb_checkpoints|picasa|sync|thumb|trash)", re.I)


def subfolders(folder: Path) -> list[Path]:
    """A link that leads back to the folder, or above it, is none."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}.")
    paths, real = [Path(e.path) for e in _visible(folder) if _is_folder(e)], folder.resolve()
    return [path for path in paths if not real.is_relative_to(path.resolve())]


def class_folders(folder: Path, *, may_read_alike: bool = False) -> dict[str, Path]:
    """By class name, in sorted order."""
    classes: dict[str, Path] = {}
    first: dict[str | Path, Path] = {}
    for path in subfolders(folder):
        name = class_name(path.name)
        if name.encode(errors="replace").decode() != name:
            raise InputError(f"The name of the folder {os.fsencode(path)!r} is not UTF-8.")
        if (
            twin := first.setdefault(name if may_read_alike else normalise_name(name), path)
        ) != path:
            raise InputError(
                f"{folder} has two folders whose names read alike, {twin.name!r} and {name!r}. "
                "Merge them, or rename one."
            )
        if (twin := first.setdefault(path.resolve(), path)) != path:
            raise InputError(f"{twin} and {path} are one folder, through a link. Remove the link.")
        classes[name] = path
    return dict(sorted(classes.items()))


def is_hidden(name: str, is_folder: bool = True) -> bool:
    """A folder such as `.308` is a class, as programs do not hide their files under such names."""
    dotted = name[0] == "." and not (is_folder and name[1:2].isdecimal())
    return dotted or name.lower() in _SYSTEM_NAMES


def hidden_folders(folder: Path) -> list[Path]:
    """Return the hidden sub-folders, except those that programs are known to leave."""
    with os.scandir(folder) as entries:
        hidden = [Path(e.path) for e in entries if e.name[0] == "." and _is_folder(e)]
    return sorted(p for p in hidden if is_hidden(p.name) and not _OF_PROGRAMS.match(p.name))


def loose_files(folder: Path) -> list[str]:
    return [entry.name for entry in _visible(folder) if not _is_folder(entry)]


def files_under(folder: Path, follow: Callable[[Path], bool] = lambda link: True) -> Iterator[str]:
    """Every file at any depth, in sorted order. A folder counts once, however links lead to it.

    A dead link or a closed folder is listed as a file, and so reported when it is read.
    """
    visited = {folder.resolve(), *folder.resolve().parents}

    def walk(entries: list[os.DirEntry[str]]) -> Iterator[str]:
        for entry in entries:
            if not _is_folder(entry):
                if entry.is_symlink() or entry.is_file():
                    yield entry.path
                continue
            path = Path(entry.path)
            if (follow(path) if entry.is_symlink() else True) and path.resolve() not in visited:
                visited.add(path.resolve())
                try:
                    yield from walk(_visible(path))
                except OSError:
                    yield entry.path

    return walk(_visible(folder))


class SymlinkGuard:
    """Keeps the links in a class's folder from leading to other classes, or to another split."""

    def __init__(self, split: Path) -> None:
        self._split = split
        self.stopped: list[Path] = []

    def files_of(self, own: Path) -> list[str]:
        def follow(link: Path) -> bool:
            target = link.resolve()
            foreign = target in self._around or not self._taken.isdisjoint(target.parents)
            if foreign and not target.is_relative_to(own.resolve()):
                self.stopped.append(link)
                return False
            return True

        return list(files_under(own, follow))

    @cached_property
    def _taken(self) -> set[Path]:
        splits = [self._split]
        if split_name(self._split.resolve().name):
            with suppress(OSError):
                splits += [
                    f for f in subfolders(self._split.resolve().parent) if split_name(f.name)
                ]
        return {folder.resolve() for split in splits for folder in subfolders(split)}

    @cached_property
    def _around(self) -> set[Path]:
        folders = (self._split.resolve(), *self._taken)
        return {above for folder in folders for above in (folder, *folder.parents)}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not is_hidden(e.name, _is_folder(e))]
    return sorted(shown, key=lambda entry: class_name(entry.name))
