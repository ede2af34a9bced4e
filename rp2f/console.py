"""Where rp2f's messages and progress bars go.

The commands print their messages. The Python interface sends them to the logger `rp2f` instead,
and never replaces `sys.stdout`, so the rest of a program can go on printing.
"""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

Warn = Callable[[str], None]  # takes a warning about the input, to report it later
_Item = TypeVar("_Item")
_logger = logging.getLogger("rp2f")
_logger.addHandler(logging.NullHandler())
_is_logging = ContextVar("is_logging", default=False)


@contextmanager
def messages_logged() -> Iterator[None]:
    """Log this thread's messages instead of printing them."""
    token = _is_logging.set(True)
    try:
        yield
    finally:
        _is_logging.reset(token)


def say(text: str) -> None:
    """Report progress or a result: on standard output, or at the level INFO."""
    if _is_logging.get():
        _logger.info(text)
    else:
        tqdm.write(text, file=sys.stdout)
        sys.stdout.flush()


def warn(text: str) -> None:
    """Report what a user should not miss: on standard error, or at the level WARNING."""
    if _is_logging.get():
        _logger.warning(text)
    else:
        print(text, file=sys.stderr)


def note(*texts: str) -> None:
    for text in texts:
        warn(f"Note: {text}")


def is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook's cell, where a bar can be redrawn."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel.")


def progress(items: Iterable[_Item], total: int, verb: str, unit: str = "files") -> Iterable[_Item]:
    """Show a bar once a pass has proved slow. A command's log gets a line now and then."""
    in_log = not is_interactive()
    if in_log and _is_logging.get():
        return items
    delay, interval = (30, 30) if in_log else (1, 0.1)
    return tqdm(
        items, verb, total, unit=f" {unit}", leave=in_log, delay=delay, mininterval=interval
    )


def ignore(text: str) -> None:
    """Drop a warning, where the user has had it before."""
