"""Listing class folders and the files in them. Nothing is opened here."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rp2f.errors import InputError
from rp2f.images.decoding import SUFFIXES
from rp2f.images.names import class_name, normalise_name, split_name

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
}
_MADE_BY_PROGRAMS = re.compile(r"\.(_|@|apple|ipynb_checkpoints|picasa|sync|thumb|trash)", re.I)


def subfolders(folder: Path) -> list[Path]:
    """Return the visible sub-folders, except links that lead to the folder itself or above it."""
    if not folder.is_dir():
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}.")
    paths, real = [Path(e.path) for e in _visible(folder) if _is_folder(e)], folder.resolve()
    return [path for path in paths if not real.is_relative_to(path.resolve())]


def class_folders(folder: Path, *, may_read_alike: bool = False) -> dict[str, Path]:
    """Return each class's folder, sorted by name. `may_read_alike` allows `Owl` beside `owl`."""
    classes: dict[str, Path] = {}
    first: dict[str | Path, Path] = {}  # the first folder with each name, and with each real path
    for path in subfolders(folder):
        name = class_name(path.name)
        if name.encode(errors="replace").decode() != name:
            raise InputError(f"The name of the folder {os.fsencode(path)!r} is not UTF-8.")
        key = name if may_read_alike else normalise_name(name)
        if (twin := first.setdefault(key, path)) != path:
            raise InputError(
                f"{folder} has two folders whose names read alike, {twin.name!r} and {name!r}. "
                "Merge them, or rename one."
            )
        if (twin := first.setdefault(path.resolve(), path)) != path:
            raise InputError(f"{twin} and {path} are one folder, through a link. Remove the link.")
        classes[name] = path
    return dict(sorted(classes.items()))


def is_hidden(name: str, is_folder: bool = True) -> bool:
    """Whether it is a hidden or system file. A folder such as `.308` is a class, and not hidden."""
    dotted = name[0] == "." and not (is_folder and name[1:2].isdecimal())
    return dotted or name.lower() in _SYSTEM_NAMES


def loose_files(folder: Path) -> list[str]:
    """Return the names of the visible files that lie in the folder itself."""
    return [entry.name for entry in _visible(folder) if not _is_folder(entry)]


def has_images(folder: Path) -> bool:
    """Whether any images lie in the folder itself, and not only in its sub-folders."""
    return any(name.lower().endswith(SUFFIXES) for name in loose_files(folder))


def hidden_image_folders(folder: Path) -> list[str]:
    """Return the names of hidden sub-folders with images, except those that programs leave."""
    with os.scandir(folder) as entries:
        dotted = [Path(e.path) for e in entries if e.name[0] == "." and _is_folder(e)]
    hidden = [p for p in dotted if is_hidden(p.name) and not _MADE_BY_PROGRAMS.match(p.name)]
    return sorted(path.name for path in hidden if os.access(path, os.R_OK) and has_images(path))


def files_under(folder: Path, follow: Callable[[Path], bool] = lambda link: True) -> Iterator[str]:
    """Yield every file at any depth, sorted. A folder is visited once, however links lead to it.

    A dead link or an unreadable folder is listed as a file, so that reading it reports the fault.
    """
    visited = {folder.resolve(), *folder.resolve().parents}

    def walk(entries: list[os.DirEntry[str]]) -> Iterator[str]:
        for entry in entries:
            if not _is_folder(entry):
                if entry.is_symlink() or entry.is_file():
                    yield entry.path
                continue
            path = Path(entry.path)
            if (not entry.is_symlink() or follow(path)) and path.resolve() not in visited:
                visited.add(path.resolve())
                try:
                    yield from walk(_visible(path))
                except OSError:
                    yield entry.path

    return walk(_visible(folder))


class SymlinkGuard:
    """Stops the links in a class's folder that lead to another class, or to another split."""

    def __init__(self, split: Path) -> None:
        self._split = split.resolve()
        self.stopped: list[str] = []

    def may_follow(self, class_folder: Path, link: Path) -> bool:
        target = link.resolve()
        foreign = target in self._ancestors or not self._class_folders.isdisjoint(target.parents)
        if foreign and not target.is_relative_to(class_folder.resolve()):
            self.stopped.append(str(link))
            return False
        return True

    @cached_property
    def _class_folders(self) -> set[Path]:
        """The class folders of this split and of the splits beside it."""
        splits = [self._split]
        if split_name(self._split.name):
            with suppress(OSError):
                splits += [f for f in subfolders(self._split.parent) if split_name(f.name)]
        return {folder.resolve() for split in splits for folder in subfolders(split)}

    @cached_property
    def _ancestors(self) -> set[Path]:
        """The class folders, the split, and every folder above them."""
        folders = (self._split, *self._class_folders)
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
