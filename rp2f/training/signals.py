"""Stopping on SIGTERM and Ctrl-C, and requeueing on SLURM's warning signal."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from rp2f.data.module import Process
from rp2f.errors import Stopped
from rp2f.networks import replicas

_CONTINUE = "The same command continues from the last finished epoch."
_BATCHES_BETWEEN_POLLS = 10
_ONE_AT_A_TIME = threading.RLock()


class _Interrupt(BaseException):
    """Raised in a signal handler. A library's `except Exception` must not catch it."""


class Signals(Callback):
    """Turns signals into `Stopped`.

    A single process stops at once, which is safe because files are written atomically. Several
    processes note the signal and agree to stop within a few batches, since one that left alone
    would strand the others. SIGUSR1 always lets the epoch finish. This replaces Lightning's
    handlers, which exit with status 0 and save in the middle of an epoch.
    """

    def __init__(self, process: Process) -> None:
        self._process, self._alone = process, process.processes == 1
        self._stop = 0
        self._warned = False
        self._leaving = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        previous = self._install()
        try:
            yield
        except _Interrupt:
            raise self._stopped(self._stop) from None
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._install()  # every Trainer has just installed its own

    on_test_start = on_train_start

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx % _BATCHES_BETWEEN_POLLS == 0:
            self._poll()

    def after_save(self) -> None:
        """Requeue the job and stop, if SLURM has sent its warning."""
        if self._poll():
            self._leaving = True  # SLURM answers a requeue with SIGTERM
            outcome = "" if self._process.rank else _requeue()
            replicas.wait()
            raise Stopped(f"SIGUSR1: the epoch is saved. {outcome}", 128 + signal.SIGUSR1)

    def _poll(self) -> bool:
        """Stop if any process was told to, and otherwise return whether any was warned."""
        stop, warned = self._stop, self._warned
        if not self._alone:
            flags = torch.tensor([stop, warned], device=self._process.device)
            torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
            stop, warned = flags.tolist()
        if stop:
            raise self._stopped(stop)
        return warned

    def _install(self) -> dict[int, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        handlers: dict[int, Any] = {signal.SIGINT: self._on_stop, signal.SIGTERM: self._on_stop}
        if hasattr(signal, "SIGUSR1"):  # Windows has none
            handlers[signal.SIGUSR1] = self._on_warning
        return {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def _on_stop(self, number: int, frame: FrameType | None) -> None:
        second_ctrl_c = self._stop == number == signal.SIGINT
        self._stop = number
        if not self._leaving and (self._alone or second_ctrl_c):
            raise _Interrupt

    def _on_warning(self, number: int, frame: FrameType | None) -> None:
        self._warned = True

    def _stopped(self, number: int) -> Stopped:
        self._leaving = True
        return Stopped(f"Stopped by {signal.Signals(number).name}. {_CONTINUE}", 128 + number)


def _requeue() -> str:
    """Ask SLURM to queue this job again, and say what came of it."""
    job = os.environ.get("SLURM_JOB_ID")
    if job is None:
        return _CONTINUE
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        # One element's job id is also the whole array's, which would requeue all of them.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        if getattr(error, "returncode", None) != -signal.SIGTERM:  # the requeue itself can send it
            return f"Requeueing SLURM job {job} failed ({error}). {_CONTINUE}"
    return f"SLURM job {job} is requeued and will continue by itself."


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
