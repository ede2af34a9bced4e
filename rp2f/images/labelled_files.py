"""Listing labelled images in any form: class folders, a CSV file, a mapping or a torch Dataset.

Throughout, `known` are names that are certain to be classes, such as those of a model.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from rp2f.config.options import DataOptions
from rp2f.console import Warn, ignore
from rp2f.errors import InputError, as_input_error, counted, first_few
from rp2f.images.csv_labels import read_table
from rp2f.images.datasets import by_label, class_order
from rp2f.images.folders import loose_files, subfolders
from rp2f.images.inputs import Files
from rp2f.images.layout import Layout, list_classes, refuse_wrappers
from rp2f.images.names import UNLABELLED, normalise_name

_TYPO_SHARE = 0.2  # a spelling with less than this share of a class's images is a typo


@dataclass(frozen=True)
class Datasets:
    """A user's own torch Datasets. Their classes are split into tasks in the order of labels."""

    train: Dataset[Any]
    test: Dataset[Any] | None


Photos = str | os.PathLike[str] | Mapping[Any, Any] | Dataset[Any] | Datasets


@dataclass(frozen=True)
class LabelledFiles:
    """The unopened images of each label. Calling `test` lists the test split, if there is one."""

    name: str
    train: Files
    test: Callable[[], Files] | None = None
    order: Sequence[str] = ()  # the order of the classes, if they are not sorted by name
    predicted: Mapping[str, str] | None = None  # each file's `task` cell, if `predict` wrote them
    place: Path | None = None  # the CSV file, or the folder that holds the class folders


def list_for_training(
    photos: Photos, options: DataOptions, known: Collection[str], warn: Warn
) -> LabelledFiles:
    """List the images to learn from."""
    given = _list_splits(photos, options, known, warn)
    train, list_test = _join_typos(given.train, options, known, warn), given.test
    if not train:
        raise InputError(f"{given.name} has no labelled photos for training.")

    def test() -> Files:
        assert list_test
        files = _join_typos(list_test(), options, known, warn)
        key = partial(normalise_name, case_sensitive=options.case_sensitive)
        trained = {*map(key, (*train, *known))}
        if missing := first_few([repr(name) for name in files if key(name) not in trained]):
            place = given.place or given.name
            raise InputError(f"{place} lacks classes that the test images have: {missing}.")
        return files

    return replace(given, train=train, test=test if list_test else None)


def list_for_scoring(
    photos: Photos, options: DataOptions, known: Collection[str], warn: Warn
) -> tuple[LabelledFiles, bool]:
    """List the test split or else all images, as `train`, and say whether it was the test split."""
    if not isinstance(photos, str | os.PathLike):
        return list_for_training(photos, options, known, warn), False
    files: Files
    if (root := Path(photos).expanduser()).is_file():
        train, test, predicted = read_table(root, options, known, warn)
        place, files, has_test = root, test or train, bool(test)
    else:
        layout, predicted = Layout.of(root, known), None
        place, has_test = layout.test or layout.train or root, bool(layout.test)
        files = _list_folders(place, options, known, warn)
    files = _join_typos(files, options, known, warn)
    return LabelledFiles(str(root), files, predicted=predicted, place=place), has_test


def _list_splits(
    photos: Photos, options: DataOptions, known: Collection[str], warn: Warn
) -> LabelledFiles:
    if isinstance(photos, Datasets):
        files = _list_dataset(photos.train, "train")
        test = None if photos.test is None else partial(_list_dataset, photos.test, "test")
        return LabelledFiles("data.train", files, test, class_order(photos.train, files))
    if not isinstance(photos, str | os.PathLike):
        return LabelledFiles("the input", _drop_unlabelled(by_label(photos), options, known, warn))
    if (root := Path(photos).expanduser()).is_file():
        table = read_table(root, options, known, warn)
        rows = (lambda: table.test) if table.test else None
        return LabelledFiles(str(root), table.train, rows, predicted=table.predicted, place=root)
    if options.images:
        raise InputError(f"--data.images is for a CSV file's images, and {root} is not a file.")
    layout = Layout(root) if options.layout == "classes" else Layout.of(root, known)
    if layout.train is None:
        raise InputError(f"{root} has no train/ folder.")
    if layout.unused:
        warn(f"Not using {first_few([str(folder) for folder in layout.unused])}.")
    files = _list_folders(layout.train, options, known, warn)
    test = partial(_list_folders, layout.test, options, known, warn) if layout.test else None
    return LabelledFiles(str(root), files, test, place=layout.train)


def _list_dataset(dataset: Dataset[Any], split: str) -> Files:
    with as_input_error(f"data.{split} cannot be read"):
        return by_label(dataset)


def _list_folders(split: Path, options: DataOptions, known: Collection[str], warn: Warn) -> Files:
    if options.layout == "auto":
        _refuse_labels_in_a_table(split, known)
        refuse_wrappers(split, known)
    return _drop_unlabelled(list_classes(split, warn, may_read_alike=True), options, known, warn)


def _refuse_labels_in_a_table(split: Path, known: Collection[str]) -> None:
    """Refuse folders beside a table that labels their images and uses none of their names."""
    folders = {normalise_name(folder.name) for folder in subfolders(split)}
    for file in (split / name for name in loose_files(split)):
        advice = None
        if file.name.lower() in ("metadata.jsonl", "metadata.parquet"):
            advice = "Save it as a CSV file with the columns path and label, and point at that."
        elif file.suffix.lower() in (".csv", ".tsv"):
            with suppress(InputError, OSError):
                table = read_table(file, DataOptions("folders"), known, ignore)
                if folders.isdisjoint(map(normalise_name, table.train | table.test)):
                    advice = "Point --data.root at that file."
        if advice and folders.isdisjoint(map(normalise_name, known)):
            raise InputError(
                f"The labels of the photos in {split} seem to be in {file}, and not in the "
                f"folders' names. {advice} If the folders are classes, pass --data.layout classes."
            )


def _drop_unlabelled(
    files: Files, options: DataOptions, known: Collection[str], warn: Warn
) -> Files:
    """Leave out a folder or a key such as `unlabelled`, unless it is certain to be a class."""
    kept = {**files}
    for name in files:
        if options.layout != "classes" and UNLABELLED.fullmatch(name) and name not in known:
            warn(
                f"Left out {counted(len(kept.pop(name)), 'photo')} under {name!r}, which stands "
                "for no label. If it is a class, pass --data.layout classes."
            )
    return kept


def _join_typos(files: Files, options: DataOptions, known: Collection[str], warn: Warn) -> Files:
    """Join a rare spelling of a label with the usual one, and refuse two that are both common."""
    joined, known, rivals = {name: [*items] for name, items in files.items()}, {*known}, []
    commonest: dict[str, str] = {}
    for name in sorted(files, key=lambda name: (-len(files[name]), name)):
        usual = commonest.setdefault(normalise_name(name, options.case_sensitive), name)
        if usual == name or (usual in known and name in known):
            continue
        count, usual_count = len(files[name]), len(files[usual])
        if count < _TYPO_SHARE * (count + usual_count):
            joined[usual] += joined.pop(name)
            warn(f"Took {name!r} for a slip of {usual!r}, in {counted(count, 'photo')}.")
        else:
            rivals.append(f"{usual!r} ({usual_count:,}) and {name!r} ({count:,})")
    if rivals:
        advice = " If case matters, pass --data.case_sensitive true."
        raise InputError(
            "These labels read alike, and are too common for typing slips: "
            f"{first_few(sorted(rivals))}. Spell each class in one way."
            + ("" if options.case_sensitive else advice)
        )
    return joined
