import signal
import socket
from pathlib import Path

import pytest
import torch

from harness import (
    assert_same_run,
    checkpoint_of,
    finish,
    position,
    probe,
    python,
    results,
    start,
    succeed,
    tiny_fit,
)


def on_two_devices(images, run_dir, *more):
    return finish(start(*tiny_fit(images, run_dir, "--trainer.devices", 2, *more)))


@pytest.fixture(scope="module")
def whole(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    outcome = on_two_devices(images, folder / "run", *probe("Dump", folder=str(folder)))
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.count("The run is complete") == 1
    return folder


def test_the_processes_agree_in_every_epoch(whole):
    dumps = sorted(whole.glob("*.0"))
    assert len(dumps) == 16
    for path in dumps:
        first, second = (torch.load(p, weights_only=True) for p in (path, path.with_suffix(".1")))
        if "early" in path.name:  # step 4's running statistics are yet to be averaged
            first, second = (
                {k: v for k, v in state.items() if not ("extractor" in k and "running" in k)}
                for state in (first, second)
            )
        torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_seven_images_on_two_processes_count_as_seven(whole, tmp_path):
    succeed("test", "--ckpt_path", checkpoint_of(whole / "run"), "--output", "results.json")
    for key in ("task_il", "class_il"):
        assert results(whole / "run")[key]["matrix"][-1:] == results(tmp_path)[key]["matrix"]
    cells = [cell for row in results(whole / "run")["class_il"]["matrix"] for cell in row]
    assert set(cells) <= {100 * correct / 7 for correct in range(8)}
    assert set(cells) - {0, 100}


@pytest.mark.slow
def test_a_signal_to_one_process_stops_both_and_the_run_resumes_exactly(whole, images, tmp_path):
    stop = probe("AtBatch", task=2, epoch=1, action="SIGTERM", rank=1)
    outcome = on_two_devices(images, tmp_path, *stop)
    assert outcome.status == 128 + signal.SIGTERM
    assert outcome.err.count("\n") == outcome.err.count("Stopped by SIGTERM") == 1
    assert position(tmp_path) == (1, 1, 1)
    assert on_two_devices(images, tmp_path).status == 0
    assert_same_run(tmp_path, whole / "run")


@pytest.mark.slow
def test_a_run_without_any_training_step_is_scored_by_both_processes(images, tmp_path):
    options = ["--config", "frozen.yaml", "--backbone", "probes.AllFrozen"]
    outcome = on_two_devices(images, "two", *options)
    assert (outcome.status, outcome.err) == (0, "")
    succeed(*tiny_fit(images, "one", *options))
    assert results(Path("two"))["scored"][-1] == [7, 7, 7]
    assert_same_run(Path("one"), Path("two"))


def two_slurm_nodes():
    """The environment of each."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    job = {"JOB_ID": "7", "NTASKS": "2", "NTASKS_PER_NODE": "1", "NNODES": "2", "LOCALID": "0"}
    for node in "01":
        own = job | {"PROCID": node, "NODEID": node}
        yield master | {f"SLURM_{key}": value for key, value in own.items()}


@pytest.mark.slow
def test_two_slurm_nodes_train_as_two_devices_do(whole, images, tmp_path):
    command = tiny_fit(images, tmp_path, "--trainer.num_nodes", 2)
    first, second = map(finish, [start(*command, **node) for node in two_slurm_nodes()])
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert_same_run(tmp_path, whole / "run")


@pytest.mark.slow
def test_the_processes_agree_in_every_phase_of_the_other_methods(images):
    variants = {"si": [], "adam-nscl": [], "mind": [], "muc-lwf": ["--method.exemplars.budget", 12]}
    commands = []
    for name, options in variants.items():
        Path(name).mkdir()
        options += ["--trainer.num_nodes", 2, "--stop_after_task", 2, "--trainer.max_epochs", 1]
        command = tiny_fit(images, name, "--config", name, *options, *probe("Dump", folder=name))
        commands.append(list(map(str, command)))
    code = f"from rp2f.cli import main; assert not any(map(main, {commands}))"
    for outcome in map(finish, [python("-c", code, **node) for node in two_slurm_nodes()]):
        assert (outcome.status, outcome.err) == (0, "")
    for name in variants:
        # MIND's teacher ends by drawing a new head, which is yet to be copied.
        dumps = [p for p in Path(name).glob("*-early.0") if "teacher" not in p.name]
        assert len(dumps) == {"muc-lwf": 5}.get(name, 2)
        for path in dumps:
            both = (torch.load(p, weights_only=True) for p in (path, path.with_suffix(".1")))
            torch.testing.assert_close(*both, rtol=0, atol=0)
