"""Running a study's jobs as one SLURM array, through submitit."""

import getpass
import hashlib
import os
import shutil
import subprocess
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from rp2f.console import say
from rp2f.errors import InputError, RunError
from rp2f.sweeps.job import Job

POLL_SECONDS = 30.0
# As in rp2f.sbatch: on the warning signal, `rp2f fit` saves and requeues itself.
_DEFAULTS = {"time": "04:00:00", "signal": "USR1@600", "requeue": True}
_OURS = ("array", "job-name", "output", "error")


class SlurmArray:
    """The study's jobs in the queue, which are known by a name that stands for its folder."""

    def __init__(
        self, folder: Path, options: Mapping[str, Any], trainers: Sequence[Mapping[str, Any]]
    ) -> None:
        self.folder = folder / "slurm"
        self.name = f"rp2f-{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]}"
        given = {str(key).lstrip("-").replace("_", "-"): value for key, value in options.items()}
        for key in given:
            if key in _OURS:
                raise InputError(
                    f"slurm.{key} is set by the sweep. --jobs limits the runs at once."
                )
        if not isinstance(given.get("time", ""), str):  # YAML reads 4:00:00 as the number 14400
            raise InputError('slurm.time needs quotes, as in time: "4:00:00".')
        self.options = {
            key.replace("-", "_"): value
            for key, value in (_DEFAULTS | _allocation(trainers) | given).items()
            if value is not None and value is not False
        }
        for program in ("sbatch", "squeue", "srun"):
            if not shutil.which(program):
                raise InputError(f"SLURM's {program} is not on this machine. Leave out `slurm`.")

    def queued(self) -> bool | None:
        """Return whether any of its jobs is in the queue, or None while SLURM does not answer."""
        command = ["squeue", "--noheader", "--user", getpass.getuser(), "--name", self.name]
        answer = subprocess.run(command, capture_output=True, check=False)
        return None if answer.returncode else bool(answer.stdout.strip())

    def submit(self, jobs: Sequence[Job], at_once: int | None) -> str:
        """Queue the jobs, and return the array's number."""
        executor, srun_args = submitit.SlurmExecutor(self.folder), ["--kill-on-bad-exit"]
        if cores := self.options.get("cpus_per_task"):  # some releases of srun do not inherit it
            srun_args.append(f"--cpus-per-task={cores}")
        executor.update_parameters(
            job_name=self.name,
            array_parallelism=at_once or len(jobs),
            additional_parameters=self.options,
            srun_args=srun_args,
            stderr_to_stdout=True,
        )
        try:
            return executor.map_array(_execute, jobs)[0].job_id.partition("_")[0]
        except FailedJobError as error:
            raise RunError(f"SLURM refused the jobs: {error}") from error

    def run(
        self, jobs: Sequence[Job], at_once: int | None
    ) -> Generator[tuple[Job, str], None, None]:
        """Yield each job when it is finished, and the rest when the queue holds none of them."""
        if self.queued():
            say(f"Waiting for the jobs named {self.name} in SLURM's queue.")
        else:
            say(f"Submitted SLURM job {self.submit(jobs, at_once)}, and waiting for it.")
        left = list(jobs)
        while left:
            ended = self.queued() is False
            for job in [job for job in left if ended or job.finished]:
                left.remove(job)
                yield job, ""
            if left:
                time.sleep(POLL_SECONDS)


def _allocation(trainers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return sbatch's options for one SLURM task on each device, as Lightning expects."""
    (nodes, devices), *others = {(t.get("num_nodes", 1), str(t["devices"])) for t in trainers}
    if others or not devices.isdecimal():
        raise InputError("Under SLURM, trainer.devices and num_nodes must be one number for all.")
    return {"nodes": nodes, "ntasks-per-node": devices}


def _execute(job: Job) -> None:
    """Replace this process by `rp2f fit`, which then gets SLURM's signals itself."""
    with job.open_log() as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    command = job.command("rp2f")
    os.execv(command[0], command)
