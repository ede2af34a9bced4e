"""What a user's backbone says of its weights holds under every method."""

from pathlib import Path

import pytest
import torch

from harness import METHODS, cases, methods_but, refused, saved, succeed, tiny_fit
from probes import AllFrozen, HalfFrozen


def weights(run):
    return saved(Path(run))["state_dict"]


@pytest.mark.parametrize(
    "method",
    cases(["finetune", "rp2f", "rp2f-paper", "si", "clser", "gpm", "eft"], quick=["finetune"]),
)
def test_frozen_weights_stay_and_thawed_ones_train_also_after_a_stop(images, method):
    options = [*METHODS[method], "--backbone", "probes.HalfFrozen", "--optimizer.weight_decay", 0.1]
    for task in (1, 2):
        succeed(*tiny_fit(images, "run", *options, "--stop_after_task", task))
    succeed(*tiny_fit(images, "whole", *options, "--stop_after_task", 2))
    torch.testing.assert_close(weights("run"), weights("whole"), rtol=0, atol=0)
    (start := HalfFrozen()).load_pretrained()
    prefix = "method." + {"eft": "extractor.backbone.", "clser": "working.0."}.get(
        method, "extractor."
    )
    moved = [
        not torch.equal(weights("run")[prefix + name], weight)
        for name, weight in start.named_parameters()
    ]
    assert moved == [False, False, True, True]


@pytest.mark.parametrize(
    "method", methods_but("fas", "mind", "lwm", "abd", "dcpoc", quick=("rp2f", "gem"))
)
def test_a_backbone_may_freeze_all_of_itself(images, method):
    options = [*METHODS[method], "--backbone", "probes.AllFrozen", "--stop_after_task", 2]
    succeed(*tiny_fit(images, "run", *options))
    (start := AllFrozen()).load_pretrained()
    last = f"method.extractor.{'backbone.' * (method == 'eft')}layers.3.weight"
    assert torch.equal(weights("run")[last], start.layers[3].weight)


@pytest.mark.parametrize("method", ["fas", "mind"])
def test_a_method_that_would_rewrite_frozen_weights_says_so(images, method):
    options = [*METHODS[method], "--backbone", "probes.HalfFrozen"]
    assert f"{method} rewrites" in refused(*tiny_fit(images, "run", *options))


def test_adam_nscl_takes_depthwise_convolutions(images):
    succeed(*tiny_fit(images, "run", "--config", "adam-nscl", "--backbone", "probes.Separable"))
    assert weights("run")["method.anchors.layers/1/weight"].shape == (3, 8, 1, 3, 3)
    checkpoint = ["--ckpt_path", "run/checkpoints/last.ckpt", "--trust", "probes"]
    succeed("test", *checkpoint)
    succeed("predict", *checkpoint, "--images", images)


@pytest.mark.parametrize(
    ("method", "strong"), [("si", "--method.weight=1e9"), ("gem", "--method.margin=1e3")]
)
def test_clipping_bounds_what_a_method_adds_to_the_gradient(images, method, strong):
    options = [*METHODS[method], strong, "--trainer.gradient_clip_val", 0.1]
    found = []
    for task in (1, 2):
        succeed(
            *tiny_fit(images, "run", *options, "--optimizer.momentum", 0, "--stop_after_task", task)
        )
        found.append(weights("run")["method.extractor.stem.0.weight"])
    assert (found[1] - found[0]).norm() <= 0.1 * (3 * 0.05 + 3 * 0.005)
