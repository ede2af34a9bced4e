"""What holds for all methods. Resuming, `test`, `predict` and `learn` are tested with those."""

import re
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
import torch

from harness import (
    METHODS,
    TESTS,
    checked_run,
    methods_but,
    probe,
    refused,
    results,
    rp2f,
    saved,
    succeed,
    tiny_fit,
)
from rp2f.errors import InputError


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Under the native read-out, since the fitted one lets fine-tuning pass any floor here."""
    plain = ("--readouts", "[native]")

    @cache
    def fit(method, seed=0):
        folder = tmp_path_factory.mktemp(f"digits-{method}")
        succeed(
            "fit",
            "--config",
            "digits.yaml",
            *METHODS[method],
            *plain,
            f"--seed_everything={seed}",
            "--run_dir",
            folder,
        )
        return results(folder)["task_il"]

    return fit


@pytest.mark.parametrize("method", methods_but("finetune", "joint", quick=["lwf"]))
def test_digits_reach_80_percent_with_less_forgetting_than_finetuning(digits, method):
    assert digits(method)["acc"] >= 80
    # How much fine-tuning forgets swings with the seed, and with the processor's rounding.
    assert digits(method)["bwt"] > fmean(digits("finetune", seed)["bwt"] for seed in range(3))


@pytest.mark.parametrize(
    ("method", "off"),
    [
        ("si", "--method.weight 0 --method.clip null"),
        ("oewc", "--method.weight 0"),
        ("lwf", "--method.weight 0"),
        ("lwm", "--method.weight 0 --method.attention_weight 0"),
    ],
)
def test_without_its_mechanism_a_method_trains_as_finetuning_does(images, finished, method, off):
    succeed(*tiny_fit(images, "run", *METHODS[method], *off.split()))
    plain, ours = saved(finished("finetune"))["state_dict"], saved(Path("run"))["state_dict"]
    torch.testing.assert_close({name: ours[name] for name in plain}, plain)


@pytest.mark.parametrize("method", ["lwm", "abd", "gpm", "owm", "adam-nscl", "eft", "fas", "mind"])
def test_a_backbone_without_what_the_method_needs_is_refused_by_name(images, tmp_path, method):
    options = ["--config", method, "--backbone", "probes.Perceptron"]
    assert f"{method} " in refused(*tiny_fit(images, "run", *options))
    assert not (tmp_path / "run" / "checkpoints").exists()


def documented(page):
    return (TESTS.parent / "docs" / page).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_manual_names_the_methods_that_refuse_several_devices(images):
    rows = re.findall(r"^\| `([\w-]+)` .* \| (yes|no) \|$", documented("methods.md"), re.M)
    assert len(rows) == 21
    for method, distributes in rows:
        options = ["--config", "digits.yaml", *METHODS[method], "--trainer.devices", "2"]
        if distributes == "yes":
            checked_run(*options)
        else:
            with pytest.raises(InputError, match=f"{method} needs a single device"):
                checked_run(*options)
    options = [*METHODS["der"], "--trainer.devices", 2]
    assert "der needs a single device" in refused(*tiny_fit(images, "run", *options))
    assert not Path("run").exists()


@pytest.mark.slow
def test_the_manuals_example_forgets_less_than_finetuning(digits, monkeypatch, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", documented("adding-a-method.md"), re.S))
    Path("anchored.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path)
    command = [*blocks["sh"].removeprefix("PYTHONPATH=. rp2f").split(), "--run_dir", "run"]
    assert rp2f(*command, *probe("AtBatch", task=2, epoch=2, action="SIGTERM")).status
    succeed(*command)
    assert results(Path("run"))["method"] == "anchored"
    assert results(Path("run"))["task_il"]["bwt"] > digits("finetune", 0)["bwt"]
