"""A user's own images, in one folder for each class."""

from collections.abc import Collection
from pathlib import Path

from rp2f.data.layout import Layout
from rp2f.data.listing import class_folders
from rp2f.data.names import reading


def scored_folder(root: Path, classes: Collection[str]) -> Path:
    """The folder under `root` whose class folders are scored."""
    layout = Layout.of(root, classes)
    return layout.test or layout.train or root


def holds_any(root: Path, classes: Collection[str]) -> bool:
    found = class_folders(scored_folder(root, classes)) if root.is_dir() else {}
    return not set(map(reading, classes)).isdisjoint(map(reading, found))
