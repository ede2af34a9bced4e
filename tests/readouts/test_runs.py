"""Read-outs in real runs."""

from pathlib import Path

import pytest
import torch

from harness import (
    BOTH,
    METHODS,
    WITHOUT_SHARED_ENCODER,
    curves,
    methods_but,
    opened,
    refused,
    results,
    succeed,
    tensors,
    tiny_fit,
)
from method_setups import pixels_of

RUN = Path("run")


@pytest.mark.parametrize(
    "method",
    methods_but(*WITHOUT_SHARED_ENCODER, quick=["rp2f", "frozen"]),
)
def test_a_methods_weights_are_the_same_under_any_readout(images, finished, method):
    alone = results(finished(method))["readouts"]
    succeed(*tiny_fit(images, RUN, *METHODS[method], *BOTH))
    both = tensors(RUN, "method."), tensors(finished(method), "method.")
    torch.testing.assert_close(*both, rtol=0, atol=0)
    scores = results(RUN)
    assert list(scores["readouts"]) == ["native", "fitted"]
    assert {name: scores["readouts"][name] for name in alone} == alone
    assert {key: scores[key] for key in ("task_il", "class_il")} == scores["readouts"]["native"]
    assert curves(RUN)["fitted_class_il/acc"][-1][1] == pytest.approx(
        scores["readouts"]["fitted"]["class_il"]["acc"]
    )


@pytest.mark.parametrize("method", WITHOUT_SHARED_ENCODER)
@pytest.mark.parametrize("options", [BOTH, ("--readout.task_statistics", "true")])
def test_a_method_without_a_shared_encoder_refuses_the_others(images, method, options):
    message = refused(*tiny_fit(images, RUN, *METHODS[method], *options))
    assert f"{method} has no encoder that all tasks share" in message
    assert not RUN.exists()


@pytest.mark.parametrize(
    ("option", "affected"),
    [
        ("solve_head false", {"heads"}),
        ("l2 0.1", {"heads"}),
        ("realign_heads false", {"heads"}),
        ("move_statistics false", {"statistics", "heads", "gaussians"}),
        ("wide_features false", {"heads", "gaussians"}),
        ("grids [2,2]", {"heads", "gaussians"}),
        ("gaussian_head false", {"gaussians"}),
    ],
)
@pytest.mark.slow
def test_an_option_changes_its_own_part_and_nothing_of_the_method(
    images, finished, option, affected
):
    succeed(*tiny_fit(images, RUN, *f"--readout.{option}".split()))
    other, usual = (tensors(run, ("method.", "readouts.")) for run in (RUN, finished()))
    differing = {n for n in usual if n not in other or not torch.equal(usual[n], other[n])}
    assert {n.removeprefix("readouts.fitted.").split(".")[0] for n in differing} == affected


def test_with_every_repair_off_it_answers_as_the_methods_own_heads_do(images):
    off = ("solve_head", "realign_heads", "gaussian_head")
    options = [f"--readout.{name}=false" for name in off]
    succeed(*tiny_fit(images, RUN, *BOTH, *options, "--backbone", "probes.Perceptron"))
    model, (pixels, _) = opened(RUN), pixels_of(images, 0)
    torch.testing.assert_close(*(model.logits(pixels, 1, name) for name in ("native", "fitted")))


@pytest.mark.parametrize(("remedy", "kept"), [("true", True), ("false", False)])
def test_task_statistics_keep_the_answers_of_an_encoder_that_hardly_moves(images, remedy, kept):
    options = [*METHODS["finetune"], "--optimizer.lr", 1e-9, "--readout.task_statistics", remedy]
    answers = []
    for task in (1, 2):
        succeed(*tiny_fit(images, RUN, *options, "--stop_after_task", task))
        answers.append(opened(RUN).logits(pixels_of(images, 0)[0], 0).task_il)
    assert torch.allclose(*answers, atol=1e-4) == kept


def test_joint_training_on_prefixes_is_fitted_afresh_each_time(images):
    succeed(*tiny_fit(images, RUN, *METHODS["joint"], "--method.prefixes", "true", *BOTH))
    fitted = tensors(RUN, "readouts.fitted.")
    assert opened(RUN).statistics.moments.counts.tolist() == [12] * 6
    assert len(fitted["readouts.fitted.heads.weight"]) == 6
    assert results(RUN)["readouts"]["fitted"]["task_il"]["acc"] > 90


def test_statistics_that_a_method_holds_still_stay_as_they_are(images):
    found = []
    for task in (1, 2):
        succeed(*tiny_fit(images, RUN, *METHODS["gpm"], *BOTH, "--stop_after_task", task))
        found.append(tensors(RUN, "readouts.fitted.statistics"))
    assert found[0]
    torch.testing.assert_close(*found, rtol=0, atol=0)
