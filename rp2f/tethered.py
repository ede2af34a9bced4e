"""`rp2f`, stopping when its standard input closes. So no run outlives a sweep that was killed."""

import os
import signal
import threading

from rp2f.cli import main


def _stop_at_end_of_input() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    raise SystemExit(main())
