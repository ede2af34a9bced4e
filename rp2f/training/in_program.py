"""Running the task loop inside a user's Python program, and not as a command."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rp2f.errors import Stopped

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def in_program(*, can_resume: bool) -> Iterator[None]:
    """Let threads take turns, and end on a signal as any Python program does.

    Runs seed torch's global generator, so two at once would change each other's results. Ctrl-C
    raises KeyboardInterrupt and other signals SystemExit, which `except Exception` lets pass.
    """
    try:
        with _ONE_AT_A_TIME:
            yield
    except Stopped as stopped:
        if (status := stopped.exit_status) <= 128:
            raise
        ending = KeyboardInterrupt() if status == 128 + signal.SIGINT else SystemExit(status)
        if can_resume:
            ending.add_note("The same call continues from the last finished epoch.")
        raise ending from None
