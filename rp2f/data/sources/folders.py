"""A user's own images, in one folder for each class."""

from collections.abc import Collection
from pathlib import Path

from rp2f.data.layout import Layout
from rp2f.data.listing import class_folders
from rp2f.data.names import reading
from rp2f.errors import InputError, some


def training_classes(root: Path, layout: Layout) -> list[str]:
    if layout.train is None:
        raise InputError(f"{root} has no train/ folder.")
    classes = list(class_folders(layout.train))
    if not classes:
        raise InputError(f"{layout.train} has no class folders: put each class's images in one.")
    tested, trained = class_folders(layout.test) if layout.test else {}, set(map(reading, classes))
    if missing := [repr(name) for name in tested if reading(name) not in trained]:
        raise InputError(f"{layout.train} lacks classes that {layout.test} has: {some(missing)}.")
    return classes


def scored_folder(root: Path, classes: Collection[str]) -> Path:
    """The folder under `root` whose class folders are scored."""
    layout = Layout.of(root, classes)
    return layout.test or layout.train or root


def holds_any(root: Path, classes: Collection[str]) -> bool:
    found = class_folders(scored_folder(root, classes)) if root.is_dir() else {}
    return not set(map(reading, classes)).isdisjoint(map(reading, found))
