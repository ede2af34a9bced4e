import signal
import socket

import pytest
import torch

from harness import (
    assert_same_run,
    checkpoint_of,
    finish,
    position,
    probe,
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


def test_a_signal_to_one_process_stops_both_and_the_run_resumes_exactly(whole, images, tmp_path):
    stop = probe("AtBatch", task=2, epoch=1, action="SIGTERM", rank=1)
    outcome = on_two_devices(images, tmp_path, *stop)
    assert outcome.status == 128 + signal.SIGTERM
    assert outcome.err.count("\n") == outcome.err.count("Stopped by SIGTERM") == 1
    assert position(tmp_path) == (1, 1, 1)
    assert on_two_devices(images, tmp_path).status == 0
    assert_same_run(tmp_path, whole / "run")


def test_two_slurm_nodes_train_as_two_devices_do(whole, images, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    job = {"JOB_ID": "7", "NTASKS": "2", "NTASKS_PER_NODE": "1", "NNODES": "2", "LOCALID": "0"}
    nodes = [
        start(
            *tiny_fit(images, tmp_path, "--trainer.num_nodes", 2),
            **{f"SLURM_{k}": v for k, v in (job | {"PROCID": node, "NODEID": node}).items()},
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=port,
        )
        for node in "01"
    ]
    first, second = map(finish, nodes)
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert_same_run(tmp_path, whole / "run")


def test_the_processes_agree_in_every_phase_of_muc_with_exemplars(images, tmp_path):
    options = ["--config", "muc-lwf", "--method.exemplars.budget", 12, "--stop_after_task", 2]
    outcome = on_two_devices(images, "run", *options, *probe("Dump", folder=str(tmp_path)))
    assert (outcome.status, outcome.err) == (0, "")
    dumps = sorted(tmp_path.glob("*-early.0"))
    assert {path.name.split("-")[1] for path in dumps} == {"train", "balancing", "side"}
    for path in dumps:
        first, second = (torch.load(p, weights_only=True) for p in (path, path.with_suffix(".1")))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
