import errno
import os
import signal
import subprocess

import pytest

from harness import TESTS, assert_same_run, position, probe, refused, rp2f, succeed, tiny_fit
from rp2f.errors import InputError
from rp2f.training.folder import RunFolder


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A one-task job whose scontrol and srun only note their arguments in the returned file."""
    calls = tmp_path / "calls"
    for name in ("scontrol", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> "{calls}"\nexit ${{FAIL:-0}}\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("NTASKS", "NTASKS_PER_NODE", "NNODES", "JOB_NUM_NODES"):
        monkeypatch.setenv(f"SLURM_{name}", "1")
    for name in ("PROCID", "LOCALID", "NODEID"):
        monkeypatch.setenv(f"SLURM_{name}", "0")
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    monkeypatch.setenv("SLURM_JOB_NAME", "rp2f")
    return calls


def warned(task, epoch):
    return probe("AtBatch", task=task, epoch=epoch, action="SIGUSR1")


def test_a_warned_job_finishes_its_epoch_requeues_once_and_continues(
    slurm, images, finished, tmp_path
):
    command = tiny_fit(images, tmp_path / "run", *warned(2, 1))
    outcome = rp2f(*command)
    assert (outcome.status, "job 41 is requeued" in outcome.err) == (128 + signal.SIGUSR1, True)
    assert position(tmp_path / "run") == (1, 1, 1)
    succeed(*command)
    assert slurm.read_text() == "requeue 41\n"
    assert_same_run(tmp_path / "run", finished())


def test_an_array_element_requeues_only_itself_and_a_failure_is_reported(
    slurm, images, monkeypatch
):
    for name, value in {
        "SLURM_ARRAY_JOB_ID": "40",
        "SLURM_ARRAY_TASK_ID": "3",
        "FAIL": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert "Requeueing SLURM job 40_3 failed" in rp2f(*tiny_fit(images, "run", *warned(1, 1))).err
    assert slurm.read_text() == "requeue 40_3\n"


def test_a_warning_in_the_last_epoch_requeues_nothing(slurm, images):
    succeed(*tiny_fit(images, "run", "--stop_after_task", 1, *warned(1, 2)))
    assert not slurm.exists()


def test_devices_that_do_not_match_the_allocation_are_refused(slurm, images):
    outcome = rp2f(*tiny_fit(images, "run", "--trainer.devices", 2))
    assert (outcome.status, "--ntasks-per-node=1" in outcome.err) == (2, True)


def test_the_shipped_script_passes_on_the_allocation_and_the_seed(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    script = TESTS.parent / "configs" / "slurm" / "rp2f.sbatch"
    subprocess.run(["bash", script, "--config", "cifar100.yaml"], check=True)
    assert slurm.read_text() == (
        "--kill-on-bad-exit --cpus-per-task=6 "
        "rp2f fit --trainer.accelerator cuda --config cifar100.yaml "
        "--trainer.num_nodes 2 --trainer.devices 1 --seed_everything 0\n"
    )


def test_two_devices_in_a_job_of_one_task_are_refused(slurm, images, monkeypatch):
    monkeypatch.delenv("SLURM_NTASKS_PER_NODE")
    assert "2 devices, and the job has 1 task" in refused(
        *tiny_fit(images, "run", "--trainer.devices", 2)
    )


@pytest.mark.filterwarnings("ignore:.*flock")
def test_without_flock_a_requeued_job_takes_over_the_lock_that_it_left(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no flock here")

    monkeypatch.setattr("fcntl.flock", unsupported)
    folder = RunFolder(tmp_path)
    with folder.locked():
        mark = (tmp_path / ".lock").read_bytes()
    (tmp_path / ".lock").write_bytes(mark)
    with pytest.raises(InputError, match="Another rp2f"), folder.locked():
        pass
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with folder.locked():
        assert (tmp_path / ".lock").exists()
    monkeypatch.undo()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with folder.locked(), pytest.raises(InputError, match="Another rp2f"), folder.locked():
        pass
