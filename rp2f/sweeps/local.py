"""Running a study's jobs side by side on this machine's cores or GPUs."""

import os
import signal
import subprocess
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import psutil
import torch

from rp2f.data.module import Process
from rp2f.sweeps.job import Job

_BYTES_FOR_A_RUN = 3 * 2**30


def slots(count: int | None, runs: int, places: Sequence[Process]) -> list[dict[str, str]]:
    """Return, for each run that may go on at once, environment variables that share the machine.

    `runs` is the whole study's count, so that a run has as many threads when it is continued.
    """
    on_gpus = any(place.device.type == "cuda" for place in places)
    # A run with several devices, or with a GPU of its choice, is not given one.
    own_devices = any(place.processes > 1 or place.device.index for place in places)
    cores, gpus = torch.get_num_threads(), torch.cuda.device_count() if on_gpus else 0
    if count is None:
        fitting = max(1, psutil.virtual_memory().total // _BYTES_FOR_A_RUN)
        count = 1 if own_devices else gpus or min(cores, fitting)
    count = min(count, runs)
    threads = str(max(1, cores // count))
    shares = [{"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads} for _ in range(count)]
    if gpus and not own_devices:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        for index, share in enumerate(shares):
            share["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index % gpus]
    return shares


def run_here(
    jobs: Sequence[Job], shares: Sequence[dict[str, str]]
) -> Generator[tuple[Job, str], None, None]:
    """Yield each job when it ends, with the signal that killed it, if one did."""
    waiting = list(jobs)
    running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
    try:
        while waiting or running:
            for slot, share in enumerate(shares):
                if waiting and slot not in running:
                    job = waiting.pop(0)
                    running[slot] = job, _start(job, share)
            time.sleep(0.1)
            for slot, (job, process) in list(running.items()):
                if (status := process.poll()) is not None:
                    del running[slot]
                    cause = f"{signal.strsignal(-status)} (signal {-status})." if status < 0 else ""
                    yield job, cause
    finally:
        with ExitStack() as stack:  # which waits for them all
            for _, process in running.values():
                stack.enter_context(process).terminate()


@contextmanager
def outside_slurm() -> Iterator[None]:
    """Hide SLURM's variables, or Lightning would take a run for one of an allocation's tasks."""
    hidden = {key: os.environ.pop(key) for key in [*os.environ] if key.startswith("SLURM_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _start(job: Job, share: dict[str, str]) -> subprocess.Popen[bytes]:
    with job.open_log() as log, outside_slurm():
        return subprocess.Popen(
            job.command("rp2f.sweeps.worker"),
            env=os.environ | share | {"RP2F_SWEEP": str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C reaches the sweep alone, which then stops its runs
        )
