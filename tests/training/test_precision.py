import json
from pathlib import Path

import pytest
import torch

from harness import (
    METHODS,
    checkpoint_of,
    predicted,
    probe,
    results,
    rp2f,
    saved,
    succeed,
    tiny_fit,
)
from rp2f.errors import InputError
from rp2f.methods.parts.importance import Importance
from rp2f.methods.rp2f import FourSteps
from rp2f.training.trainers import trainer_on_first

# Lightning swaps 16-mixed for bf16 on a CPU, unless it is given as a plugin.
FLOAT16_ON_CPU = {
    "class_path": "lightning.pytorch.plugins.MixedPrecision",
    "init_args": {"precision": "16-mixed", "device": "cpu"},
}
BF16 = ["--trainer.precision", "bf16-mixed"]
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("options", "half"),
    [(BF16, torch.bfloat16), (["--trainer.plugins+", json.dumps(FLOAT16_ON_CPU)], torch.float16)],
    ids=["bf16", "fp16"],
)
def test_training_is_mixed_but_importance_is_float32_and_unscaled(
    images, tmp_path, monkeypatch, options, half
):
    seen, hessian_step = set(), FourSteps.hessian_step

    def checked(phase):
        method, generator = phase.method, phase.lesson.generator
        drawn_from = generator.get_state()
        with torch.autocast("cpu", enabled=False):
            expected = Importance().estimate(method.learner, method.heads[1], phase.lesson)
        generator.set_state(drawn_from)
        hessian_step(phase)
        torch.testing.assert_close(method.new_importance.read(), expected, rtol=0, atol=0)
        for name in ("learner", "extractor"):
            stem = getattr(method, name).stem
            stem.register_forward_hook(lambda _, __, out, name=name: seen.add((name, out.dtype)))

    monkeypatch.setattr(FourSteps, "hessian_step", checked)
    succeed(*tiny_fit(images, tmp_path, *options, "--stop_after_task", 2))
    assert {("learner", half), ("extractor", half)} <= seen
    state = saved(tmp_path)["state_dict"]
    assert {t.dtype for name, t in state.items() if "method." in name} == {
        torch.float32,
        torch.int64,
    }
    assert results(tmp_path)["task_il"]["acc"] > 70


def test_backward_is_outside_autocast_and_only_training_may_use_tf32(images, monkeypatch):
    seen, backward, forward = set(), torch.Tensor.backward, torch.nn.Conv2d.forward

    def watched_backward(*args, **options):
        seen.add(("autocast in backward", torch.is_autocast_enabled("cpu")))
        backward(*args, **options)

    def watched_forward(layer, inputs):
        if len(inputs) in (7, 8):  # the scored images, or a batch
            seen.add((layer.training, torch.backends.cudnn.conv.fp32_precision))
        return forward(layer, inputs)

    monkeypatch.setattr(torch.Tensor, "backward", watched_backward)
    monkeypatch.setattr(torch.nn.Conv2d, "forward", watched_forward)
    succeed(*tiny_fit(images, "run", *BF16, "--stop_after_task", 2))
    predicted(Path("run"), images / "test", "--batch_size", 7)
    assert seen == {("autocast in backward", False), (True, "tf32"), (False, "ieee")}


def test_a_program_may_have_used_torchs_newer_switch_for_tf32(finished, images):
    cudnn, run = torch.backends.cudnn, finished()
    cudnn.conv.fp32_precision = "ieee"
    try:
        assert len(predicted(run, images / "test")) == 21
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "tf32")
    finally:
        cudnn.conv.fp32_precision = "tf32"


@pytest.mark.skipif(torch.cuda.is_available(), reason="its GPU can be used")
def test_auto_passes_over_apples_gpu_and_one_that_fails_gets_a_short_error(monkeypatch):
    monkeypatch.setattr("lightning.fabric.accelerators.MPSAccelerator.is_available", lambda: True)
    assert trainer_on_first("auto", 1).strategy.root_device.type == "cpu"
    monkeypatch.undo()
    for name in ("pytorch.accelerators.cuda", "fabric.accelerators.cuda"):
        monkeypatch.setattr(f"lightning.{name}.num_cuda_devices", lambda: 1)
    with pytest.raises(InputError, match="accelerator cpu, as the device cuda:0 cannot be used"):
        trainer_on_first("cuda", 1)


@cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("method", METHODS)
def test_cuda_learns_resumes_and_its_checkpoint_opens_on_the_cpu(tmp_path, method, precision):
    command = ["fit", "--config", "digits.yaml", *METHODS[method], "--run_dir", "run"]
    command += ["--trainer.accelerator", "cuda", "--trainer.precision", precision]
    assert rp2f(*command, *probe("AtBatch", task=5, epoch=2, action="SIGTERM")).status
    succeed(*command)
    accuracy = results(tmp_path / "run")["task_il"]["acc"]
    assert accuracy > 70
    on_cpu = ["--trainer.accelerator", "cpu", "--output", "results.json"]
    succeed("test", "--ckpt_path", checkpoint_of(tmp_path / "run"), *on_cpu)
    assert results(tmp_path)["task_il"]["acc"] == pytest.approx(accuracy, abs=1)
