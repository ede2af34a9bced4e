"""Whether a folder's sub-folders are classes, or splits that hold the classes."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images.decoding import SUFFIXES
from rp2f.images.folders import (
    SymlinkGuard,
    class_folders,
    hidden_folders,
    is_hidden,
    loose_files,
    subfolders,
)
from rp2f.images.names import TRAIN, SplitName, normalise_name, split_name

_Inside = Mapping[Path, set[str]]  # how the names of each folder's own sub-folders read
_UNLESS_CLASSES = "If they are classes, pass --data.layout classes."


@dataclass(frozen=True)
class Layout:
    """The folders that hold the class folders. In a flat layout, `train` is the root."""

    train: Path | None
    test: Path | None = None
    unused: Sequence[Path] = ()

    @classmethod
    def of(cls, root: Path, known: Collection[str] = ()) -> "Layout":
        """A class may itself be called "train" or "test", so the names alone do not decide.

        `known` are names that are sure to be those of classes.
        """
        inside = {folder: _names_in(folder) for folder in subfolders(root)}
        classes = set(map(normalise_name, known))
        here = sum(normalise_name(folder.name) in classes for folder in inside)
        if here and all(here >= len(names & classes) for names in inside.values()):
            return cls(root)
        if not (splits := _splits(inside)):
            _refuse_doubt(root, inside)
            return cls(root)
        train = _best({f: name for f, name in splits.items() if name.role == TRAIN})
        test = _best({f: name for f, name in splits.items() if name.role != TRAIN and inside[f]})
        return cls(train, test, [folder for folder in inside if folder not in (train, test)])

    @property
    def scored(self) -> Path | None:
        """The split that a finished model is scored on."""
        return self.test or self.train


def among_classes(path: Path, root: Path) -> bool:
    """Whether a path would be read as one of the classes under `root`, or as part of one."""
    if not root.is_dir():
        return False
    try:
        layout = Layout.of(root)
    except InputError:
        layout = Layout(root)
    splits, real = [split for split in (layout.train, layout.test) if split], path.resolve()
    read = [folder.resolve() for split in splits for folder in (split, *subfolders(split))]
    below = [real.relative_to(folder).parts for folder in read if real.is_relative_to(folder)]
    return any(not any(map(is_hidden, parts)) for parts in below)


def refuse_wrappers(split: Path, known: Collection[str]) -> None:
    """Stop at a would-be class that only wraps class folders, as unpacking an archive leaves one.

    Such a folder is the only one and has no images of its own, or it holds a known class.
    """
    folders, classes = subfolders(split), {*map(normalise_name, known)}
    for folder in (each for each in folders if normalise_name(each.name) not in classes):
        inner = folder
        while len(names := _names_in(inner)) == 1 and not (names & classes or has_images(inner)):
            inner = subfolders(inner)[0]
        below = (f for f in subfolders(inner) if split_name(f.name)) if names else ()
        holds_known = classes & names.union(*map(_names_in, below))
        if holds_known or (len(folders) == 1 and _names_in(folder) and not has_images(folder)):
            place = inner if names else inner.parent
            raise InputError(
                f"{folder.name!r} would be learnt as one class, but it seems to hold the classes "
                f"{first_few(sorted(holds_known or _names_in(place)))}. Point --data.root at "
                f"{place}. If it is one class, pass --data.layout classes."
            )


def _splits(inside: _Inside) -> dict[Path, SplitName]:
    named = {folder: name for folder in inside if (name := split_name(folder.name))}
    rests = Counter(name.rest for name in named.values())
    # cats_train is a split beside cats_test, but a steam train is none beside a test tube.
    splits = {f: n for f, n in named.items() if not n.rest or (rests[n.rest] > 1 and inside[f])}
    nested, trains = (
        [f for f in splits if inside[f]],
        [f for f in splits if splits[f].role == TRAIN],
    )
    convincing = (
        len(nested) > 1
        or (len(splits) == len(inside) and (nested or trains))
        or (len(splits) > 1 and any(_holds_classes(folder, inside) for folder in trains))
    )
    return splits if convincing else {}


def _best(splits: Mapping[Path, SplitName]) -> Path | None:
    ranks = {f: (name.role, bool(name.rest), not f.name.isalpha()) for f, name in splits.items()}
    best = [folder for folder, rank in ranks.items() if rank == min(ranks.values())]
    if best[1:]:
        raise InputError(
            f"Cannot tell which of {first_few([str(folder) for folder in best])} to use. "
            f"Merge them, or move all but one away. {_UNLESS_CLASSES}"
        )
    return next(iter(best), None)


def _refuse_doubt(root: Path, inside: _Inside) -> None:
    """Stop at folders that would be learnt as classes, and look as if they held the classes."""
    holders = [folder for folder in inside if _holds_classes(folder, inside)]
    uses = Counter(name for folder in holders for name in inside[folder])
    shared = {name for name, count in uses.items() if count > 1}
    alike = [f for f in holders if len(inside[f] & shared) > max(1, len(inside[f]) / 2)]
    if alike[1:] and 2 * len(alike) >= len(inside):
        raise InputError(
            f"In {root}, {first_few([repr(folder.name) for folder in alike])} hold folders of "
            f"the same names ({first_few(sorted(shared))}), and rp2f cannot tell which level "
            "has the classes. If the former are splits, call them train and test. "
            + _UNLESS_CLASSES
        )
    for folder in holders:
        if (name := split_name(folder.name)) and not name.rest:
            raise InputError(
                f"Cannot tell whether the folders in {root} are classes, as {folder} looks like a "
                f"split. If it is one, point --data.root at it. {_UNLESS_CLASSES}"
            )


def _holds_classes(folder: Path, inside: _Inside) -> bool:
    return len(inside[folder]) > 1 and not has_images(folder)


def has_images(folder: Path) -> bool:
    """Whether any lie in the folder itself, and not in its sub-folders."""
    return any(name.lower().endswith(SUFFIXES) for name in loose_files(folder))


def _names_in(folder: Path) -> set[str]:
    try:
        return {normalise_name(inner.name) for inner in subfolders(folder)}
    except OSError:  # it is reported if it is read
        return set()


def holds_any(root: Path, classes: Collection[str]) -> bool:
    """Whether the folder that would be scored has a folder for any of these classes."""
    if not root.is_dir():
        return False
    found = subfolders(Layout.of(root, classes).scored or root)
    return not set(map(normalise_name, classes)).isdisjoint(
        normalise_name(folder.name) for folder in found
    )


def list_classes(folder: Path, warn: Warn, *, may_read_alike: bool = False) -> dict[str, list[str]]:
    """The files under each class folder, sub-folders included."""
    classes = class_folders(folder, may_read_alike=may_read_alike)
    if hidden := [
        repr(each.name)
        for each in hidden_folders(folder)
        if os.access(each, os.R_OK) and has_images(each)
    ]:
        warn(
            f"Passed over the images in the hidden {first_few(hidden)} in {folder}. To learn "
            "such a class, drop its folder's dot, or list its photos in a CSV file."
        )
    if not classes:
        raise InputError(f"{folder} has no class folders: put each class's images in one.")
    if loose := len(loose_files(folder)):
        warn(f"Passed over {counted(loose, 'file')} in {folder}, outside any class folder.")
    guard = SymlinkGuard(folder)
    files = {name: guard.files_of(own) for name, own in classes.items()}
    if links := [str(link) for link in guard.stopped]:
        warn(f"Not following links that lead to other classes: {first_few(links)}.")
    return files
