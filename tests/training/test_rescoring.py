"""`--keep_tasks`, `rescore`, the oracle and a read-out of the user's own."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rp2f as package
from accelerator import pretending
from harness import (
    BOTH,
    CLASSES,
    METHODS,
    TESTS,
    WITHOUT_SHARED_ENCODER,
    finish_despite_interruptions,
    methods_but,
    opened,
    refused,
    results,
    succeed,
    tiny_fit,
)
from rp2f.maths.gaussian import Discriminant, Moments
from rp2f.methods.base import Training

KEEP = ("--keep_tasks", "true")


@pytest.fixture(scope="module")
def kept(images, tmp_path_factory):
    run = tmp_path_factory.mktemp("kept")
    succeed(*tiny_fit(images, run, *KEEP))
    return run


@pytest.fixture
def nearest(monkeypatch):
    """The manual's example, as a module that can be imported."""
    manual = (TESTS.parent / "docs" / "readouts.md").read_text(encoding="utf-8")
    Path("nearest.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    monkeypatch.syspath_prepend(Path.cwd())
    yield "[nearest.NearestMean]"
    sys.modules.pop("nearest", None)


def rescore(run, readouts, *more, run_dir="again"):
    return ["rescore", run, "--readouts", readouts, "--run_dir", run_dir, *more]


def pictures(images, split):
    files = sorted(images.glob(f"{split}/*/*"))
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    return pixels / 255, torch.tensor([CLASSES.index(file.parent.name) for file in files])


@pytest.mark.parametrize("method", methods_but(quick=["rp2f"]))
def test_rescoring_gives_the_runs_own_results_without_training(images, monkeypatch, method):
    alone = method in WITHOUT_SHARED_ENCODER
    succeed(*tiny_fit(images, "run", *METHODS[method], *(() if alone else BOTH), *KEEP))
    monkeypatch.delattr(Training, "__init__")
    succeed(*rescore("run", "[native]" if alone else BOTH[1]))
    ours, theirs = (results(Path(run)) | {"seconds": 0, "config": 0} for run in ("again", "run"))
    assert ours == theirs
    assert [file.name for file in Path("again").glob("[!.]*")] == ["results.json"]


def test_a_stream_is_rescored_too(images):
    stream = ("--data.scenario", "blurry", "--data.window", 16, "--method.period", 2)
    succeed(*tiny_fit(images, "run", *stream, "--data.score_every", 16, *KEEP))
    succeed(*rescore("run", "[fitted, oracle]"))
    assert results(Path("again"))["class_il"] == results(Path("run"))["class_il"]


@pytest.mark.slow
def test_other_options_give_what_a_run_with_them_gives_also_after_interruptions(kept, images):
    options = ("--readout.grids", "[1]", "--readout.realign_heads", "false")
    both = "[fitted, oracle]"
    command = tiny_fit(images, "run", *options, *KEEP, "--readouts", both)
    finish_despite_interruptions(command, Path("run"))
    with pretending():
        succeed(*rescore(kept, both, *options))
    succeed(*rescore("run", both, run_dir="itself"))
    found = [results(Path(run))["readouts"] for run in ("again", "itself", "run")]
    assert found[0] == found[1] == found[2]
    assert results(Path("again"))["stored_numbers"] < results(kept)["stored_numbers"]


def test_the_oracle_has_the_statistics_of_all_images_under_the_last_encoder(images):
    succeed(*tiny_fit(images, "run", "--readouts", "[fitted, oracle]"))
    model, (pixels, labels) = opened(Path("run")), pictures(images, "train")
    with torch.no_grad():
        features = model.fitted.features(model.method, model.normalised(pixels))
    moments = Moments.zeros(6, features.shape[1]).with_images(features, labels, torch.ones(72))
    expected = Discriminant(moments).linear()[0].float()
    weights = {
        name: own.gaussians.weight * own.gaussians.log_temperature.exp()
        for name, own in model.readouts.items()
    }
    assert (weights["oracle"] - expected).norm() < 1e-3 * expected.norm()
    assert (weights["fitted"] - expected).norm() > 1e-2 * expected.norm()
    table = succeed("report", "run").out
    assert "Class-IL ACC, oracle (old images)" in table and "a ceiling" in table
    assert "oracle" in refused("edit", "--ckpt_path=run", "--run_dir=v2", "--remove", "ant")


def test_the_manuals_read_out_scores_predicts_and_needs_trust(kept, images, nearest):
    succeed(*rescore(kept, nearest))
    succeed(*tiny_fit(images, "run", "--readouts", nearest))
    assert results(Path("again"))["readouts"] == results(Path("run"))["readouts"]
    with pytest.raises(package.InputError, match="--trust nearest"):
        package.load("run")
    model, (pixels, labels) = package.load("run", trust=["nearest"]), pictures(images, "test")
    right = (model(pixels).argmax(dim=1) == labels).double().mean().item()
    assert 100 * right == pytest.approx(results(Path("run"))["accuracy"]) and right > 0.5
    assert "Class-IL ACC, nearest.NearestMean" in succeed("report", "again", "--output=r").out
    assert "nearest.NearestMean_class_il_acc" in Path("r/tables.csv").read_text()


def test_a_read_out_that_remembers_in_a_plain_attribute_is_stopped(kept, nearest):
    code = Path("nearest.py").read_text()
    Path("nearest.py").write_text(code.replace("self.store.write(", "self.means = ("))
    assert "NearestMean.means holds tensors" in refused(*rescore(kept, nearest))


@pytest.mark.parametrize(
    ("readouts", "more", "words"),
    [
        ("[oracle]", (), "never the read-out that predicts"),
        ("[fited]", (), "readouts must list"),
        ("[no.Such]", (), "no.Such is no subclass"),
        ("[fitted]", ("--optimizer.lr", 1), "optimizer.lr: was 0.05, now 1"),
    ],
)
def test_bad_options_are_refused(kept, readouts, more, words):
    assert words in refused(*rescore(kept, readouts, *more))
    assert not Path("again").exists()


def test_what_cannot_be_rescored_says_why_and_nothing_is_overwritten(kept, finished, images):
    assert "--keep_tasks true" in refused(*rescore(finished(), "[fitted]"))
    assert "holds results already" in refused(*rescore(kept, "[fitted]", run_dir=kept))
    Path(shutil.copytree(images, "fewer"), "train/ant/00.png").unlink()
    assert "other images" in refused(*rescore(kept, "[fitted]", "--data.root", "fewer"))
    Path(shutil.copytree(kept, "run"), "tasks/2.pt").write_bytes(b"cut short")
    assert "2.pt is damaged" in refused(*rescore("run", "[fitted]"))
