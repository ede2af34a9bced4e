"""A user's own images, in one folder for each class."""

from collections.abc import Collection
from pathlib import Path

from rp2f.data.layout import Layout
from rp2f.data.listing import subfolders
from rp2f.data.names import reading


def holds_any(root: Path, classes: Collection[str]) -> bool:
    """Whether the folder that would be scored has a folder for any of these classes."""
    if not root.is_dir():
        return False
    found = subfolders(Layout.of(root, classes).scored or root)
    return not set(map(reading, classes)).isdisjoint(reading(folder.name) for folder in found)
