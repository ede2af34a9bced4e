"""A bar for a long pass over images."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], total: int, verb: str, unit: str = "files") -> Iterable[Item]:
    """It appears only once the pass has proved slow, and is redrawn rarely in a log."""
    delay, interval = (1, 0.1) if sys.stderr.isatty() else (30, 30)
    return tqdm(items, verb, total, unit=f" {unit}", leave=False, delay=delay, mininterval=interval)
