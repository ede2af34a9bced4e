"""Deciding whether a folder's sub-folders are classes, or splits that hold the classes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images import folders
from rp2f.images.folders import has_images, is_hidden, subfolders
from rp2f.images.names import Split, SplitName, normalise_name, split_name

_Contents = Mapping[Path, set[str]]  # the normalised names of each folder's own sub-folders
_UNLESS_CLASSES = "If they are classes, pass --data.layout classes."


@dataclass(frozen=True)
class Layout:
    """The folders that hold the class folders. In a flat layout, `train` is the root."""

    train: Path | None
    test: Path | None = None
    unused: Sequence[Path] = ()

    @classmethod
    def of(cls, root: Path, known: Collection[str] = ()) -> "Layout":
        """Detect a root's layout. `known` are names that are certain to be classes.

        A class may itself be called "train" or "test", so the names alone do not decide.
        """
        contents = {folder: _names_in(folder) for folder in subfolders(root)}
        classes = set(map(normalise_name, known))
        known_here = sum(normalise_name(folder.name) in classes for folder in contents)
        if known_here and all(known_here >= len(names & classes) for names in contents.values()):
            return cls(root)
        if not (splits := _find_splits(contents)):
            _refuse_ambiguous(root, contents)
            return cls(root)
        train = _best({f: name for f, name in splits.items() if name.split == Split.TRAIN})
        test = _best({f: n for f, n in splits.items() if n.split != Split.TRAIN and contents[f]})
        return cls(train, test, [folder for folder in contents if folder not in (train, test)])


def list_classes(folder: Path, warn: Warn, *, may_read_alike: bool = False) -> dict[str, list[str]]:
    """Return the files under each class folder, sub-folders included."""
    classes = folders.class_folders(folder, may_read_alike=may_read_alike)
    if hidden := [repr(name) for name in folders.hidden_image_folders(folder)]:
        warn(
            f"Passed over the images in the hidden {first_few(hidden)} in {folder}. To learn "
            "such a class, drop its folder's dot, or list its photos in a CSV file."
        )
    if not classes:
        raise InputError(f"{folder} has no class folders: put each class's images in one.")
    if loose := len(folders.loose_files(folder)):
        warn(f"Passed over {counted(loose, 'file')} in {folder}, outside any class folder.")
    guard, files = folders.SymlinkGuard(folder), {}
    for name, path in classes.items():
        files[name] = [*folders.files_under(path, partial(guard.may_follow, path))]
    if guard.stopped:
        warn(f"Not following links that lead to other classes: {first_few(guard.stopped)}.")
    return files


def is_among_classes(path: Path, root: Path) -> bool:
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


def holds_any_class(root: Path, classes: Collection[str]) -> bool:
    """Whether the split that would be scored has a folder for any of these classes."""
    if not root.is_dir():
        return False
    layout, wanted = Layout.of(root, classes), {*map(normalise_name, classes)}
    found = subfolders(layout.test or layout.train or root)
    return any(normalise_name(folder.name) in wanted for folder in found)


def refuse_wrappers(split: Path, known: Collection[str]) -> None:
    """Refuse a folder that only wraps the class folders, as unpacking an archive leaves one.

    Such a folder is the only one and has no images of its own, or it holds a known class.
    """
    present, classes = subfolders(split), {*map(normalise_name, known)}
    for folder in (each for each in present if normalise_name(each.name) not in classes):
        inner = folder
        while len(names := _names_in(inner)) == 1 and not (names & classes or has_images(inner)):
            inner = subfolders(inner)[0]
        inner_splits = (f for f in subfolders(inner) if split_name(f.name)) if names else ()
        holds_known = classes & names.union(*map(_names_in, inner_splits))
        if holds_known or (len(present) == 1 and _names_in(folder) and not has_images(folder)):
            place = inner if names else inner.parent
            raise InputError(
                f"{folder.name!r} would be learnt as one class, but it seems to hold the classes "
                f"{first_few(sorted(holds_known or _names_in(place)))}. Point --data.root at "
                f"{place}. If it is one class, pass --data.layout classes."
            )


def _find_splits(contents: _Contents) -> dict[Path, SplitName]:
    """Return the folders that are splits, or none if the names may be those of classes."""
    named = {folder: name for folder in contents if (name := split_name(folder.name))}
    uses = Counter(name.other_words for name in named.values())
    # `cats_train` is a split beside `cats_test`, but `steam train` is a class beside `test tube`.
    splits = {
        folder: name
        for folder, name in named.items()
        if not name.other_words or (uses[name.other_words] > 1 and contents[folder])
    }
    nested = [folder for folder in splits if contents[folder]]
    trains = [folder for folder in splits if splits[folder].split == Split.TRAIN]
    convincing = (
        len(nested) > 1
        or (len(splits) == len(contents) and (nested or trains))
        or (len(splits) > 1 and any(_holds_classes(folder, contents) for folder in trains))
    )
    return splits if convincing else {}


def _best(splits: Mapping[Path, SplitName]) -> Path | None:
    """Choose one split: a test folder before a validation folder, and then the plainest name."""
    ranks = {
        folder: (name.split == Split.VALIDATION, bool(name.other_words), not folder.name.isalpha())
        for folder, name in splits.items()
    }
    best = [folder for folder, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        raise InputError(
            f"Cannot tell which of {first_few([str(folder) for folder in best])} to use. "
            f"Merge them, or move all but one away. {_UNLESS_CLASSES}"
        )
    return next(iter(best), None)


def _refuse_ambiguous(root: Path, contents: _Contents) -> None:
    """Refuse folders that would be learnt as classes, but look as if they held the classes."""
    holders = [folder for folder in contents if _holds_classes(folder, contents)]
    uses = Counter(name for folder in holders for name in contents[folder])
    shared = {name for name, count in uses.items() if count > 1}
    alike = [f for f in holders if len(contents[f] & shared) > max(1, len(contents[f]) / 2)]
    if len(alike) > 1 and 2 * len(alike) >= len(contents):
        raise InputError(
            f"In {root}, {first_few([repr(folder.name) for folder in alike])} hold folders of "
            f"the same names ({first_few(sorted(shared))}), and rp2f cannot tell which level has "
            f"the classes. If the former are splits, call them train and test. {_UNLESS_CLASSES}"
        )
    for folder in holders:
        if (name := split_name(folder.name)) and not name.other_words:
            raise InputError(
                f"Cannot tell whether the folders in {root} are classes, as {folder} looks like a "
                f"split. If it is one, point --data.root at it. {_UNLESS_CLASSES}"
            )


def _holds_classes(folder: Path, contents: _Contents) -> bool:
    return len(contents[folder]) > 1 and not has_images(folder)


def _names_in(folder: Path) -> set[str]:
    try:
        return {normalise_name(inner.name) for inner in subfolders(folder)}
    except OSError:  # an unreadable folder is reported when it is read
        return set()
