"""Labelled photos as users give them: class folders, a CSV file, a mapping or a torch Dataset."""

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
from rp2f.errors import InputError, as_input_error, first_few
from rp2f.images.csv_labels import read_table
from rp2f.images.datasets import by_label, class_order
from rp2f.images.folders import loose_files, subfolders
from rp2f.images.inputs import ImageItem
from rp2f.images.labels import join_rare_spellings, without_unlabelled
from rp2f.images.layout import Layout, list_classes, refuse_wrappers
from rp2f.images.names import normalise_name


@dataclass(frozen=True)
class Datasets:
    """A researcher's own. Their classes are dealt in the order of their labels."""

    train: Dataset[Any]
    test: Dataset[Any] | None


Photos = str | os.PathLike[str] | Mapping[Any, Any] | Dataset[Any] | Datasets
Files = Mapping[str, Sequence[ImageItem]]


@dataclass(frozen=True)
class LabelledFiles:
    """Each label's photos, unopened. `test` lists those of a test folder, if there is one."""

    name: str
    train: Files
    test: Callable[[], Files] | None = None
    order: Sequence[str] = ()  # of the classes, if not by name
    predicted: Mapping[str, str] | None = None  # as a `Table` has it
    place: Path | None = None  # the table, or the folder of the training classes' folders


def listed(
    photos: Photos, options: DataOptions, known: Collection[str], warn: Warn
) -> LabelledFiles:
    """List photos to learn from. `known` are names that are sure to be those of classes."""
    if isinstance(photos, Datasets):
        given = _of_datasets(photos)
    elif isinstance(photos, str | os.PathLike):
        given = _on_disk(Path(photos).expanduser(), options, known, warn)
    else:
        files = by_label(photos)
        files = files if options.layout == "classes" else without_unlabelled(files, known, warn)
        given = LabelledFiles("the input", files)
    train, listed_test = _cleaned(given.train, options, known, warn), given.test
    if not train:
        raise InputError(f"{given.name} has no labelled photos for training.")
    if listed_test is None:
        return replace(given, train=train)

    def test() -> Files:
        files = _cleaned(listed_test(), options, known, warn)
        trained = {normalise_name(name, options.case_sensitive) for name in (*train, *known)}
        if missing := [
            repr(n) for n in files if normalise_name(n, options.case_sensitive) not in trained
        ]:
            raise InputError(
                f"{given.place or given.name} lacks classes that the test images have: "
                f"{first_few(missing)}."
            )
        return files

    return replace(given, train=train, test=test)


def list_for_scoring(
    photos: Photos, options: DataOptions, known: Collection[str], warn: Warn
) -> tuple[LabelledFiles, bool]:
    """List a place's test photos under `train` or, if it has none, all. Also say which it was."""
    if not isinstance(photos, str | os.PathLike):
        return listed(photos, options, known, warn), False
    if (root := Path(photos).expanduser()).is_file():
        table = read_table(root, options, known, warn)
        place, files, predicted = root, table.test or table.train, table.predicted
        has_test = bool(table.test)
    else:
        layout, predicted = Layout.of(root, known), None
        place, has_test = layout.scored or root, bool(layout.test)
        files = _in_folders(place, options, known, warn)
    own = _cleaned(files, options, known, warn)
    return LabelledFiles(str(root), own, predicted=predicted, place=place), has_test


def _cleaned(files: Files, options: DataOptions, known: Collection[str], warn: Warn) -> Files:
    return join_rare_spellings(files, {*known}, options.case_sensitive, warn)


def _on_disk(root: Path, options: DataOptions, known: Collection[str], warn: Warn) -> LabelledFiles:
    if root.is_file():
        table = read_table(root, options, known, warn)
        test = (lambda: table.test) if table.test else None
        return LabelledFiles(str(root), table.train, test, predicted=table.predicted, place=root)
    if options.images:
        raise InputError(f"--data.images is for a CSV file's images, and {root} is no file.")
    layout = Layout(root) if options.layout == "classes" else Layout.of(root, known)
    if layout.train is None:
        raise InputError(f"{root} has no train/ folder.")
    if layout.unused:
        warn(f"Not using {first_few([str(folder) for folder in layout.unused])}.")
    train = _in_folders(layout.train, options, known, warn)
    listed_test = partial(_in_folders, layout.test, options, known, warn) if layout.test else None
    return LabelledFiles(str(root), train, listed_test, place=layout.train)


def _in_folders(
    split: Path, options: DataOptions, known: Collection[str], warn: Warn
) -> dict[str, list[str]]:
    if options.layout == "auto":
        _refuse_labels_in_a_table(split, known)
        refuse_wrappers(split, known)
    files = list_classes(split, warn, may_read_alike=True)
    return files if options.layout == "classes" else without_unlabelled(files, known, warn)


def _refuse_labels_in_a_table(split: Path, known: Collection[str]) -> None:
    """Stop if a table beside the folders labels their photos, and with none of their names."""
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
        if advice and not folders & {*map(normalise_name, known)}:
            raise InputError(
                f"The labels of the photos in {split} seem to be in {file}, and not in the "
                f"folders' names. {advice} If the folders are classes, pass --data.layout classes."
            )


def _of_datasets(given: Datasets) -> LabelledFiles:
    with as_input_error("data.train cannot be read"):
        train = by_label(given.train)

    def test() -> Files:
        with as_input_error("data.test cannot be read"):
            return by_label(given.test)

    order = class_order(given.train, train)
    return LabelledFiles("data.train", train, None if given.test is None else test, order)
