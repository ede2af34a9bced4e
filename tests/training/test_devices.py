"""Where tensors live, and how often a step waits for them, checked without a GPU."""

from pathlib import Path

import pytest
import torch

from accelerator import DEVICE, pretending
from harness import (
    BOTH,
    METHODS,
    WITHOUT_SHARED_ENCODER,
    assert_same_run,
    methods_but,
    predicted,
    probe,
    results,
    rp2f,
    succeed,
    tiny_fit,
)
from rp2f.methods.base import Training


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there.view(1, 2).T[0], here]),
        lambda there, here: torch.stack([there.sum(), here.sum()]),
        lambda there, here: here[there.long()],
        lambda there, here: there.index_put((torch.arange(2),), here),
        lambda there, here: torch.nn.Linear(2, 2).to(DEVICE)(here),
        lambda there, here: there.cpu() * there.double(),
        lambda there, here: there.numpy(),
        lambda there, here: torch.rand(2, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_pretend_device_refuses_what_cuda_does(mistake):
    with pretending():
        here = torch.ones(2)
        there = here.to(DEVICE)
        assert (there[here.long()] * here.sum()).device == DEVICE != here.device
        with pytest.raises(AssertionError, match="mixes"):
            mistake(there, here)


@pytest.mark.parametrize("method", methods_but(quick=["rp2f"]))
def test_a_method_learns_resumes_and_answers_on_a_device(images, tmp_path, method):
    readouts = () if method in WITHOUT_SHARED_ENCODER else BOTH
    command = tiny_fit(images, tmp_path, *METHODS[method], *readouts)
    with pretending() as device:
        rp2f(*command, *probe("AtBatch", task=2, epoch=2, action="SIGTERM"))
        succeed(*command)
        assert len(predicted(tmp_path, images / "test")) == 21
    assert results(tmp_path)["finished"] and device.waits


@pytest.mark.parametrize(
    "method",
    ["rp2f", *(pytest.param(name, marks=pytest.mark.slow) for name in ("er", "er-ace", "joint"))],
)
def test_a_stream_gives_on_a_device_what_it_gives_on_the_host(images, method):
    stream = (*METHODS[method], *BOTH, "--data.scenario", "blurry", "--data.window", 16)
    stream += ("--method.period", 3) * (method == "rp2f")
    succeed(*tiny_fit(images, "host", *stream))
    with pretending():
        succeed(*tiny_fit(images, "device", *stream))
    assert_same_run(Path("host"), Path("device"))


@pytest.mark.parametrize("method", ["derpp", pytest.param("clser", marks=pytest.mark.slow)])
def test_a_step_with_replay_never_waits_for_the_device(images, monkeypatch, method):
    counts = []

    def counting(hook):
        def counted(*args):
            counts.append(device.waits)
            hook(*args)
            counts.append(device.waits)

        return counted

    for name in ("on_train_batch_start", "on_train_batch_end"):
        monkeypatch.setattr(Training, name, counting(getattr(Training, name)))
    quiet = ("--trainer.log_every_n_steps", 50, "--stop_after_task", 2)
    with pretending() as device:
        succeed(*tiny_fit(images, "run", *METHODS[method], *quiet))
    steps = [end - start for start, end in zip(counts[::4], counts[3::4], strict=True)]
    assert steps == [1, 0, 0, 0, 0, 0] * 2  # a task's first reads the memory's count
