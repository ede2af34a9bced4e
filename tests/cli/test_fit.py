import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image

from harness import (
    CLASSES,
    METHODS,
    assert_same_run,
    board,
    cases,
    curves,
    opened,
    position,
    probe,
    results,
    rp2f,
    saved,
    succeed,
    tiny_fit,
    write_tiny_imagenet,
)
from rp2f.cli.fit import RunCLI
from rp2f.methods import RP2F
from rp2f.storage.config_files import shipped_configs
from rp2f.training import announce, fitting
from rp2f.training.progress import Progress

PROTOCOLS = [name for name, path in shipped_configs().items() if path.parent.name == "protocols"]


def test_the_demo_reaches_95_percent_and_forgets_less_than_finetuning():
    outcome = succeed("fit", "--config", "digits.yaml")
    succeed("fit", "--config", "digits.yaml", "--config", "finetune.yaml")
    (folder,) = Path("runs").glob("digits-rp2f-seed0-*")
    (baseline,) = Path("runs").glob("digits-finetune-seed0-*")
    ours = results(folder)["task_il"]
    assert ours["acc"] >= 95
    assert ours["bwt"] > results(baseline)["task_il"]["bwt"]
    assert results(folder)["tasks"] == [[str(d), str(d + 1)] for d in range(0, 10, 2)]
    assert re.search(r"task 2/5, epoch 1/3 .* about .* left in the run", outcome.out)
    assert f"ACC {ours['acc']:.2f}   BWT {ours['bwt']:+.2f}" in outcome.out
    assert max(map(len, re.findall("After task .*", outcome.out))) <= 80  # a terminal's width
    assert str(folder / "results.json") in outcome.out
    assert outcome.err == ""


@pytest.mark.parametrize(
    "protocol",
    cases(sorted(set(PROTOCOLS) - {"digits.yaml", "folders.yaml"}), quick=["cifar100-vit.yaml"]),
)
def test_every_protocol_runs(images, tmp_path, protocol):
    root = write_tiny_imagenet(tmp_path / "tiny") if "tiny" in protocol else images
    small = ["--backbone.width", 2]
    if protocol in ("cifar100-vit.yaml", "imagenet-r.yaml", "cub200.yaml"):
        torch.save(timm.create_model("test_vit").state_dict(), "vit.pth")
        small = ["--backbone.name=timm/test_vit@32", "--backbone.weights=vit.pth"]
    succeed(
        *("fit", "--config", protocol, "--data.root", root, "--run_dir", "run"),
        *("--data.tasks", 2, *small, "--trainer.max_epochs", 1),
    )
    assert [len(row) for row in results(tmp_path / "run")["task_il"]["matrix"]] == [1, 2]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_file_changes_only_the_method(finished, method):
    ours, default = results(finished(method)), results(finished())
    assert ours["method"] == method
    own = {"method": None, "readouts": None, "readout": None}  # the protocol tunes the last
    assert ours["config"] | own == default["config"] | own


def test_the_paper_form_keeps_the_protocols_own_settings():
    config = RunCLI(["--config", "tiny-imagenet.yaml", "--config=rp2f-paper.yaml"]).config
    method = config.method.init_args
    assert (method.head_lr, method.importance.shift, method.importance.floor) == (0.07, 1e-4, 0)
    assert (method.importance.estimator, method.order) == ("perturbation", "batch")


def test_a_runs_own_config_repeats_it_and_another_seed_does_not(finished, tmp_path):
    command = ["fit", "--config", finished() / "config.yaml", "--run_dir"]
    succeed(*command, "again")
    assert_same_run(tmp_path / "again", finished())
    succeed(*command, "other", "--seed_everything", 1, "--stop_after_task", 1)
    first_loss = [curves(run)["loss/prior"][0] for run in (tmp_path / "other", finished())]
    assert first_loss[0] != first_loss[1]
    assert results(tmp_path / "other")["finished"] is False


def test_tensorboard_shows_one_rising_run(finished):
    scalars, matrix = curves(finished()), results(finished())["task_il"]["matrix"]
    for points in scalars.values():
        assert [step for step, _ in points] == sorted({step for step, _ in points})
    assert {"loss/cross_entropy", "loss/prior", "loss/head", "class_il/acc"} <= scalars.keys()
    assert [value for _, value in scalars["task_il/task_01"]] == pytest.approx(
        [row[0] for row in matrix]
    )
    assert len(scalars["task_il/bwt"]) == 2
    rates = [value for _, value in scalars["learning_rate"]]
    assert rates[:9] == pytest.approx([0.05] * 3 + [0.005] * 3 + [0.05] * 3)
    assert len([tag for tag in scalars if tag.startswith("fusion/")]) == 9
    assert len(board(finished()).Images("task_il/matrix")) == 3


@pytest.mark.parametrize("method", ["rp2f", "finetune"])
def test_nan_names_task_and_epoch_and_keeps_the_last_good_checkpoint(images, tmp_path, method):
    poison = probe("AtBatch", task=2, epoch=2, action="poison")
    outcome = rp2f(*tiny_fit(images, tmp_path, *METHODS[method], *poison))
    assert outcome.status == 1
    assert "diverged in task 2/3, epoch 2/2" in outcome.err
    assert position(tmp_path)[::2] == (1, 1)
    assert all(tensor.isfinite().all() for tensor in saved(tmp_path)["state_dict"].values())


@pytest.mark.parametrize(
    ("method", "rates"),
    [
        ("rp2f", "--optimizer.lr"),
        ("mind", "--method.lr or --method.teacher_lr"),
        ("abd", "--optimizer.lr or --method.generator_lr"),
    ],
)
def test_nan_names_the_rates_that_the_method_trains_with(images, tmp_path, method, rates):
    poison = probe("AtBatch", task=1, epoch=1, action="poison")
    outcome = rp2f(*tiny_fit(images, tmp_path, "--config", f"{method}.yaml", *poison))
    assert f"Try a lower {rates}." in outcome.err


def test_running_out_of_device_memory_says_what_to_lower(images, tmp_path, monkeypatch):
    def losses(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(RP2F, "losses", losses)
    outcome = rp2f(*tiny_fit(images, tmp_path))
    assert (outcome.status, "Lower --data.batch_size" in outcome.err) == (1, True)


def test_another_logger_gets_the_same_curves(images, finished, tmp_path):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "csv", "version": 0}}
    succeed(*tiny_fit(images, tmp_path, "--trainer.logger", json.dumps(logger)))
    with Path("csv/lightning_logs/version_0/metrics.csv").open() as file:
        steps = [int(row["step"]) for row in csv.DictReader(file) if row["task_il/acc"]]
    assert steps == [step for step, _ in curves(finished())["task_il/acc"]]


def test_gradient_clipping_reaches_manual_optimisation(images, tmp_path):
    command = tiny_fit(images, tmp_path, "--trainer.gradient_clip_val", 1e-6)
    weights = []
    for task in (1, 2):
        succeed(*command, "--stop_after_task", task)
        weights.append(saved(tmp_path)["state_dict"]["method.learner.stem.0.weight"])
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


def test_a_validation_run_says_so(images, tmp_path):
    outcome = succeed(*tiny_fit(images, tmp_path, "--data.validation", 0.25, "--data.tasks", 1))
    assert results(tmp_path)["split"] == "validation"
    assert "on the validation images" in outcome.out


def test_a_run_of_hours_points_to_the_small_protocol(images, tmp_path):
    stop = probe("AtBatch", task=1, epoch=1, action="SIGTERM")
    outcome = rp2f(*tiny_fit(images, tmp_path, "--trainer.max_epochs", 10**10, *stop))
    assert "many hours" in outcome.err
    assert "cifar100-small.yaml" in outcome.err


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32", torch.float32), ("bf16-mixed", torch.bfloat16)]
)
def test_the_hours_are_timed_on_a_step_like_the_runs(
    images, tmp_path, monkeypatch, precision, dtype
):
    steps = {"timed": set(), "trained": set()}

    def watched(name, function):
        def record(module, inputs, output):
            if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3 and module.training:
                steps[name].add((inputs[0].shape[2:], output.dtype))

        def call(*args):
            with torch.nn.modules.module.register_module_forward_hook(record):
                return function(*args)

        return call

    monkeypatch.setattr(announce, "hours_on_cpu", watched("timed", announce.hours_on_cpu))
    monkeypatch.setattr(fitting, "learn_tasks", watched("trained", fitting.learn_tasks))
    options = ("--data.train_crop", 0.75, "--trainer.precision", precision, "--stop_after_task", 1)
    succeed(*tiny_fit(images, tmp_path, *METHODS["finetune"], *options))
    ((size, kind),) = steps["timed"]
    assert kind == dtype
    assert steps["trained"] == {(size, dtype)}


def test_the_estimate_covers_the_whole_run(monkeypatch, capsys):
    progress = Progress(total=1000, show=True)
    monkeypatch.setattr("time.monotonic", lambda: 0)
    progress.begin_task(done=400)
    monkeypatch.setattr("time.monotonic", lambda: 120)
    progress.advance(100, "")
    progress.end_epoch("epoch")
    assert capsys.readouterr().out == "epoch   about 10 min left in the run\n"


def test_print_config_gives_a_usable_file(capsys):
    with pytest.raises(SystemExit):
        RunCLI(["--config", "digits.yaml", "--data.tasks", "2", "--print_config"])
    Path("printed.yaml").write_text(text := capsys.readouterr().out)
    assert yaml.safe_load(text)["data"]["tasks"] == 2
    succeed("fit", "--config", "printed.yaml", "--stop_after_task", 1, "--trainer.max_epochs", 1)


def test_singular_values_are_those_of_the_last_task_s_features(images, finished):
    encoder = opened(finished()).method.extractor.requires_grad_(False)
    files = [file for name in CLASSES[-2:] for file in (images / "train" / name).iterdir()]
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    features = encoder(pixels / 255)
    expected = np.linalg.svd(features.double().numpy(), compute_uv=False)
    assert results(finished())["singular_values"] == pytest.approx(expected, abs=1e-4)
