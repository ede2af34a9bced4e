"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_FLOAT32_MAX = 3.4e38


class RunError(Exception):
    """The job could not be completed; the message says why and what to do."""

    exit_status = 1


class InputError(RunError):
    """An option, a file or a folder is not usable."""

    exit_status = 2


class Stopped(RunError):
    """Training ended early, on all of its processes together."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names for a message, and say how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def require_range(
    key: str,
    value: float,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
) -> None:
    """Refuse an option, by its key, unless it is a finite number within the given bounds."""
    if isinstance(value, float) and not abs(value) <= _FLOAT32_MAX:
        raise InputError(f"{key} must be a finite number in float32, not {value}.")
    for words, bound, broken in (
        ("at least", at_least, at_least is not None and value < at_least),
        ("above", above, above is not None and value <= above),
        ("at most", at_most, at_most is not None and value > at_most),
        ("below", below, below is not None and value >= below),
    ):
        if broken:
            raise InputError(f"{key} must be {words} {bound}, not {value}.")


@contextmanager
def as_input_error(what: str) -> Iterator[None]:
    """Turn any failure of a user's own code or choice of class into an InputError about `what`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {' '.join(str(error).split())[:300] or repr(error)}") from error
