"""A researcher's own optimiser, schedule, loss, augmentation, data and logger."""

import json
import math
from pathlib import Path

import pytest
import torch

import probes
import rp2f as package
from harness import (
    CLASSES,
    METHODS,
    assert_same_run,
    checkpoint_of,
    copy_classes,
    curves,
    finish,
    finish_despite_interruptions,
    methods_but,
    probe,
    random_lesson,
    refused,
    results,
    saved,
    start,
    succeed,
    tensors,
    tiny_fit,
)
from method_setups import batch_of, built, lesson_of
from rp2f.cli.fit import RunCLI
from rp2f.config.options import DataOptions
from rp2f.data.transforms import augmentation_of
from rp2f.methods import Finetune

AUTO = {"class_path": "AutoAugment", "init_args": {"policy": "CIFAR10"}}
RECIPE = (
    *("--optimizer", "AdamW", "--lr_scheduler", "OneCycleLR", "--lr_scheduler.max_lr", 0.01),
    *("--trainer.accumulate_grad_batches", 2, "--label_smoothing", 0.1),
    *("--data.transforms", json.dumps([AUTO, "RandomErasing"])),
)


def rates(run_dir):
    return [rate for _, rate in curves(Path(run_dir))["learning_rate"]]


@pytest.mark.parametrize("method", methods_but(quick=["finetune"]))
def test_a_whole_recipe_resumes_exactly(images, method):
    options = [*METHODS[method], *RECIPE, "--stop_after_task", 2]
    succeed(*tiny_fit(images, "whole", *options))
    finish_despite_interruptions(tiny_fit(images, "cut", *options), Path("cut"))
    assert_same_run(Path("whole"), Path("cut"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rp2f", "rp2f-paper", "finetune"])
def test_two_processes_agree_under_a_whole_recipe_and_resume(images, tmp_path, method):
    def on_two(run_dir, *more):
        options = [*METHODS[method], *RECIPE, "--trainer.devices", 2, "--stop_after_task", 2]
        return finish(start(*tiny_fit(images, run_dir, *options, *more)))

    assert on_two("whole", *probe("Dump", folder=str(tmp_path))).status == 0
    first, second = (torch.load(f"1-train-1-early.{rank}", weights_only=True) for rank in (0, 1))
    weights = [name for name in first if name.endswith("weight")]
    torch.testing.assert_close(*({n: s[n] for n in weights} for s in (first, second)))
    assert on_two("cut", *probe("AtBatch", task=2, epoch=1, action="SIGTERM")).status
    assert on_two("cut").status == 0
    assert_same_run(Path("whole"), Path("cut"))


def test_a_named_optimiser_starts_from_its_own_defaults_and_what_the_user_typed():
    def chosen(*options):
        command = RunCLI(["--config", "muc-cifar100.yaml", *options])
        own = command.run_config.settings["optimizer"]["init_args"]
        return own["lr"], own["weight_decay"]

    assert chosen("--optimizer", "AdamW") == (1e-3, 1e-2)
    assert chosen("--optimizer.lr", "0.002", "--optimizer=AdamW")[0] == 0.002
    Path("own.yaml").write_text("optimizer: {class_path: AdamW, init_args: {lr: 0.003}}")
    assert chosen("--config", "own.yaml") == (0.003, 1e-2)


def test_torchs_own_sgd_and_steps_train_as_the_default_does(images, finished):
    own = ["--optimizer", "SGD", "--optimizer.lr", 0.05, "--optimizer.momentum", 0.5]
    steps = ["--lr_scheduler", "StepLR", "--lr_scheduler.step_size", 1]
    succeed(*tiny_fit(images, "run", *METHODS["finetune"], *own, *steps))
    torch.testing.assert_close(*(tensors(r, "method") for r in (Path("run"), finished("finetune"))))


def test_schedulers_restart_with_each_task_and_a_cycle_counts_steps(images):
    options = [*METHODS["finetune"], "--stop_after_task", 2]
    cosine = ["--lr_scheduler", "CosineAnnealingLR", "--lr_scheduler.T_max", 3]
    succeed(*tiny_fit(images, "epochs", *options, *cosine))
    later = 0.05 * (1 + math.cos(math.pi / 3)) / 2
    assert rates("epochs") == pytest.approx(2 * ([0.05] * 3 + [later] * 3))
    succeed(*tiny_fit(images, "steps", *options, *RECIPE[:6]))
    optimizer, expected = torch.optim.AdamW([torch.zeros(1)]), []
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=6)
    for _ in range(6):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        cycle.step()
    assert rates("steps") == pytest.approx(2 * expected)


@pytest.mark.parametrize("method", ["finetune", "si", "rp2f"])
def test_accumulated_batches_train_as_one_larger_batch(images, method):
    """On a network without BatchNorm, and without the prior, which both look at the batch."""
    own = ["--method.prior_weight", 0, "--method.head_share", 1] * (method == "rp2f")
    options = [*METHODS[method], *own, "--backbone", "probes.Separable", "--stop_after_task", 2]
    succeed(*tiny_fit(images, "one", *options))
    halves = ["--data.batch_size", 4, "--trainer.accumulate_grad_batches", 2]
    succeed(*tiny_fit(images, "two", *options, *halves))
    torch.testing.assert_close(*(tensors(Path(run), "method") for run in ("one", "two")))


def test_the_last_batches_of_an_epoch_take_their_step_however_few(images):
    options = ["--method.warm_head", "false", "--stop_after_task", 2]
    for run, batches in (("all", 3), ("more", 30)):
        more = ["--trainer.accumulate_grad_batches", batches, "--optimizer.lr", batches / 100]
        succeed(*tiny_fit(images, run, *options, *more, "--method.head_share", 1))
    torch.testing.assert_close(*(tensors(Path(run), "method.learner") for run in ("all", "more")))


def test_label_smoothing_mixes_each_label_with_all_classes(images, finished):
    method, lesson = built(Finetune(), 2), lesson_of(0)
    method.label_smoothing, batch = 0.2, batch_of(lesson)
    beliefs = method(batch.images).log_softmax(dim=1)
    each = [0.9 * row[y] + 0.1 * row[1 - y] for row, y in zip(beliefs, batch.labels, strict=True)]
    torch.testing.assert_close(method.losses(batch, lesson)["cross_entropy"], -sum(each) / 10)
    succeed(*tiny_fit(images, "run", "--label_smoothing", 0.5, "--stop_after_task", 1))
    smooth, plain = (curves(run)["loss/cross_entropy"][0] for run in (Path("run"), finished()))
    assert smooth != plain


def test_each_image_gets_its_own_transform_whichever_process_has_it():
    given = [{"class_path": "RandomInvert"}]
    options = DataOptions("folders", crop_padding=0, transforms=given)
    changes = {"augmentation": augmentation_of(options, (8, 8)), "batch_size": 24}
    before, lesson = torch.get_rng_state(), random_lesson(**changes)
    (batch,) = lesson
    inverted = lesson.normalise(255 - lesson.images[batch.rows]) == batch.images
    kept = lesson.normalise(lesson.images[batch.rows]) == batch.images
    inverted, kept = (each.flatten(1).all(dim=1) for each in (inverted, kept))
    assert (inverted ^ kept).all() and 4 < inverted.sum() < 20
    (share,) = random_lesson(**changes, rank=1, processes=2)
    assert share.images.equal(batch.images[1::2])
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--optimizer LBFGS", "LBFGS cannot train"),
        (
            "--optimizer SGD --optimizer.nesterov true --optimizer.momentum 0",
            "Nesterov momentum requires",
        ),
        ("--lr_scheduler ReduceLROnPlateau", "nothing is measured between epochs"),
        ("--lr_scheduler CosineAnnealingLR", "lr_scheduler.T_max is needed"),
        ("--data.transforms+=RandomHorizontalFlip", "--data.flip false"),
        ("--data.transforms+=CenterCrop --data.transforms.size 4", "uint8 tensors [3, 8, 8]"),
        ("--data.transforms+=ToPILImage", "uint8 tensors [3, 8, 8]"),
        ("--data.test probes.Patches --data.test.each 1", "data.test needs data.train"),
        ("--data.train probes.Patches --data.train.each -1", "data.train cannot be built"),
        ("--ckpt_path last.ckpt", "same --run_dir continues a run, and `rp2f learn"),
        ("--lr_scheduler StepLR --lr_scheduler.step_size 0", "StepLR cannot be used"),
    ],
)
def test_what_cannot_work_is_refused_before_training(images, options, message):
    assert message in refused(*tiny_fit(images, "run", *options.split()))
    assert not Path("run").exists()


def test_a_dataset_gives_the_same_run_by_class_path_and_from_python():
    data = {"tasks": 2, "first_task": 9}
    named = {
        split: {"class_path": "probes.Patches", "init_args": {"each": each, "seed": each}}
        for split, each in (("train", 6), ("test", 2))
    }
    held = {"train": probes.Patches(6, 6), "test": probes.Patches(2, 2)}
    one = package.run("digits.yaml", "frozen.yaml", data=data | named, run_dir="named")
    other = package.run("digits.yaml", "frozen.yaml", data=data | held, run_dir="held")
    assert one == results(Path("named"))
    assert one["tasks"] == [[*"012345678"], ["9", "10", "11"]]
    assert (one["readouts"], one["scored"][-1]) == (other["readouts"], [18, 6])
    assert one["accuracy"] > 80 and "Patches" not in str(saved(Path("named"))["rp2f"])
    with pytest.raises(package.InputError, match="training images: was"):
        changed = data | held | {"train": probes.Patches(6, 7)}
        package.run("digits.yaml", "frozen.yaml", data=changed, run_dir="held")


def test_another_logger_gets_the_settings_once_and_one_rising_step(images):
    probes.Notebook.entries.clear()
    watch = ["--trainer.callbacks+", "LearningRateMonitor", "--stop_after_task", 2]
    succeed(*tiny_fit(images, "run", "--trainer.logger", "probes.Notebook", *watch))
    (first, settings), *points, last = probes.Notebook.entries
    assert (first, settings["optimizer.lr"], last) == ("hyperparameters", 0.05, ("end", "success"))
    steps = [step for step, _ in points]
    assert steps == sorted(steps) and steps[-1] == curves(Path("run"))["class_il/average"][-1][0]
    assert {"class_il/top5", "lr-SteppedSGD/pg1"} <= {key for _, own in points for key in own}


def test_learn_keeps_the_recipe_and_imports_none_that_is_not_trusted(images, tmp_path):
    old, new = (
        copy_classes(images, tmp_path / n, CLASSES[i:][:2]) for n, i in (("a", 0), ("b", 2))
    )
    succeed(*tiny_fit(old, "v1", *RECIPE, "--data.tasks", 1))
    succeed("learn", "--ckpt_path", "v1", "--data.root", new, "--run_dir", "v2")
    for key in ("optimizer", "lr_scheduler", "label_smoothing"):
        assert results(Path("v2"))["config"][key] == results(Path("v1"))["config"][key]
    Path("stranger.py").write_text("open('imported', 'w')")
    thing = {"class_path": "stranger.Thing"}
    for key, value in (("optimizer", thing), ("lr_scheduler", thing), ("transforms", [thing])):
        checkpoint = torch.load(checkpoint_of(Path("v1")), weights_only=True)
        settings = checkpoint["rp2f"]["model"]["settings"]
        (settings["data"] if key == "transforms" else settings)[key] = value
        torch.save(checkpoint, "edited.ckpt")
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(tmp_path)
            assert "--trust stranger" in refused(
                "learn", "--ckpt_path=edited.ckpt", "--data.root=b"
            )
    assert not Path("imported").exists()


@pytest.mark.parametrize(("limit", "batches"), [(2, 2), (0.4, 1)])
def test_a_limit_on_batches_is_a_count_or_a_share(images, limit, batches):
    limited = ("--trainer.limit_train_batches", limit, "--stop_after_task", 1)
    succeed(*tiny_fit(images, "run", *limited))
    assert len(curves(Path("run"))["learning_rate"]) == 2 * batches
