"""Runs `rp2f`, and stops it when the process in RP2F_SWEEP ends, so no run outlives its sweep.

A pipe would tell that too, but on Windows a pending read of standard input blocks imports.
"""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

from rp2f.cli import main


def _stop_after(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        sweep = psutil.Process(pid)
        while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_after, args=[int(os.environ["RP2F_SWEEP"])], daemon=True).start()
    raise SystemExit(main())
