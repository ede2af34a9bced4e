"""A bar for a long pass over images."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_hidden = ContextVar("hidden", default=False)


@contextmanager
def without_bars() -> Iterator[None]:
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def progress(items: Iterable[Item], total: int, verb: str, unit: str = "files") -> Iterable[Item]:
    """It appears only once the pass has proved slow, and is redrawn rarely in a log."""
    if _hidden.get():
        return items
    log = not sys.stderr.isatty()  # where a bar cannot be wiped, and so must end its line
    delay, interval = (30, 30) if log else (1, 0.1)
    return tqdm(items, verb, total, unit=f" {unit}", leave=log, delay=delay, mininterval=interval)
