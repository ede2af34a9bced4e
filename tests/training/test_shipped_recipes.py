"""`--recipe`: who gets one, and each of its parts."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from accelerator import pretending
from harness import (
    METHODS,
    assert_same_run,
    checked_run,
    curves,
    finish,
    finish_despite_interruptions,
    folder_fit,
    methods_but,
    predicted,
    probe,
    refused,
    results,
    saved,
    start,
    succeed,
    tiny_fit,
    write_folders,
)
from rp2f.cli.fit import RunCLI
from rp2f.data.augment import Augmentation
from rp2f.methods.parts.importance import Importance
from rp2f.sweeps.study import Study
from rp2f.training import trainers
from rp2f.training.run import Run

PAPER = "--config cifar100.yaml"
ON_CPU = "--trainer.accelerator cpu"
MUON = ("--recipe", "muon", "--optimizer.decay_at", "[]")


def settings(line):
    return checked_run(*line.split()).settings


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("muon")
    succeed(*folder_fit(images, folder, *MUON))
    return folder


@pytest.mark.parametrize("line", ["", "--config rp2f.yaml", "--method RP2F", "--backbone ResNet"])
def test_rp2f_has_it_by_default(line):
    own = settings(f"{PAPER} {line}")
    assert (own["optimizer"]["muon"], own["method"]["init_args"]["order"]) == (1.2, "epoch")
    assert own["bfloat16"] and own["readout"]["mirror"]


@pytest.mark.parametrize(
    "line",
    [
        "--config rp2f-paper.yaml",
        "--config lwf.yaml",
        "--recipe none",
        "--backbone probes.Separable",
        "--data.scenario blurry",
    ],
)
def test_the_papers_protocol_holds_for_all_else(line):
    own = settings(f"{PAPER} {line}")
    assert own["optimizer"] == {
        **{"lr": 0.05, "momentum": 0, "weight_decay": 0, "decay_at": [0.99], "decay": 0.1},
        **{"cooldown": 0, "muon": 0},
    }
    assert [own["data"][key] for key in ("batch_size", "crop_padding", "train_crop")] == [32, 4, 1]
    assert not (own["bfloat16"] or own["readout"]["mirror"])


def test_any_method_may_ask_for_it_and_what_the_user_says_wins():
    own = settings(f"{PAPER} --data.batch_size 16 --config joint.yaml --recipe muon")
    assert (own["optimizer"]["muon"], own["data"]["batch_size"]) == (1.2, 16)
    assert settings(f"{PAPER} --method.order task")["method"]["init_args"]["order"] == "task"
    assert settings(f"{PAPER} --optimizer AdamW")["optimizer"]["init_args"]["lr"] == 1e-3
    assert "bfloat16, muon or none" in refused("fit", *PAPER.split(), "--recipe", "moun")


def test_a_printed_configuration_means_the_same(capsys):
    line = f"{PAPER} --optimizer.lr 0.2 --method.order task"
    with pytest.raises(SystemExit):
        RunCLI([*line.split(), "--print_config"])
    Path("own.yaml").write_text(capsys.readouterr().out)
    assert settings("--config own.yaml") == settings(line)


@pytest.mark.parametrize(("given", "ratio"), [(None, 0), ({"recipe": "muon"}, 1.2)])
def test_a_study_gives_every_method_the_same(given, ratio):
    study = Study("cifar100.yaml", {"a": "rp2f.yaml", "b": "lwf.yaml"}, 0, given, [], [])
    found = [
        study.repeats(entry, {}, Path())[0].settings["optimizer"]["muon"]
        for entry in study.entries()
    ]
    assert found == [ratio, ratio]


@pytest.mark.parametrize("line", ["--data.flip false", "--data.dataset folders"])
def test_images_that_may_not_be_mirrored_are_not(line):
    assert not settings(f"{PAPER} {line}")["readout"]["mirror"]


@pytest.mark.parametrize(
    ("line", "hardware", "precision"),
    [
        ("", True, "bf16-mixed"),
        ("", False, "32-true"),
        ("--trainer.precision 32-true", True, "32-true"),
        ("--bfloat16 false", True, "32-true"),
    ],
)
def test_bfloat16_is_taken_where_the_hardware_has_it(monkeypatch, line, hardware, precision):
    monkeypatch.setattr(trainers, "has_bfloat16", lambda device: hardware)
    checked = Run(RunCLI(f"{PAPER} {line} {ON_CPU}".split()).run_config)
    assert checked.trainers.for_scoring([]).precision == precision


def test_a_training_crop_is_any_window_of_the_image():
    image = torch.arange(8 * 12, dtype=torch.uint8).view(1, 8, 12, 1).expand(400, -1, -1, 3)
    own = Augmentation(0, flip=False, share=0.75)
    crops = own.apply(image, own.draw(400, torch.Generator().manual_seed(0)))
    corners = [divmod(int(crop[0, 0, 0]), 12) for crop in crops]
    assert set(corners) == {(top, left) for top in range(3) for left in range(4)}
    for crop, (top, left) in zip(crops, corners, strict=True):
        assert crop.equal(image[0, top : top + 6, left : left + 9])


def test_the_rate_rises_holds_and_cools_down(images):
    long = ("--trainer.max_epochs", 20, "--data.batch_size", 12, "--stop_after_task", 1)
    succeed(*tiny_fit(images, "run", *MUON, *long))
    expected = [0.05, *[0.1] * 28, *(0.1 * left / 12 for left in range(11, 0, -1))]
    assert [rate for _, rate in curves(Path("run"))["learning_rate"]] == pytest.approx(expected)
    stream = ("--data.scenario", "blurry", "--optimizer.cooldown", 0.3)
    assert "a stream has none" in refused(*tiny_fit(images, "stream", *stream))


def test_each_task_is_fused_once_by_importance(images, monkeypatch):
    learners, found, estimate = [], [], Importance.estimate

    def noted(self, learner, *args):
        learners.append(learner.stem[0].weight.detach().double())
        found.append((own := estimate(self, learner, *args))["stem.0.weight"].double())
        return own

    monkeypatch.setattr(Importance, "estimate", noted)
    succeed(*tiny_fit(images, "run", *MUON, "--method.order", "task"))
    assert len(found) == 3
    expected = sum(map(torch.mul, found, learners)) / sum(found)
    fused = saved(Path("run"))["state_dict"]["method.extractor.stem.0.weight"]
    torch.testing.assert_close(fused, expected.float())


def test_it_learns_and_resumes_exactly(images, run):
    assert results(run)["task_il"]["acc"] > 85
    finish_despite_interruptions(folder_fit(images, "cut", *MUON), Path("cut"))
    assert_same_run(run, Path("cut"))


def test_a_photo_and_its_mirror_image_get_one_answer_also_after_learning_more(images, run):
    Path("photos").mkdir()
    (photo := Image.open(images / "test/cat/00.png")).save("photos/a.png")
    photo.paste((255, 0, 255), (0, 0, 3, 8))
    photo.save("photos/b.png")
    ImageOps.mirror(photo).save("photos/c.png")
    more = write_folders(Path("more"), ["gnu", "hen"], seed=1)
    succeed("learn", "--ckpt_path", run, "--data.root", more, "--run_dir", "next")
    for model in (run, Path("next")):
        rows = predicted(model, "photos", "--reject", 0.05)
        other, own, mirrored = (row["familiarity"] for row in rows)
        assert own == mirrored != other


@pytest.mark.slow
def test_the_onnx_file_mirrors_too(images, run):
    onnxruntime = pytest.importorskip("onnxruntime")
    succeed("export", "--ckpt_path", run, "--output", "m.onnx")
    rows = predicted(run, images / "test")
    pixels = np.stack([Image.open(row["path"]) for row in rows]).transpose(0, 3, 1, 2) / 255
    (answers,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": np.float32(pixels)})
    assert answers.max(1) == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)
    network = pytest.importorskip("cv2").dnn.readNetFromONNX("m.onnx")
    network.setInput(np.float32(pixels))
    assert network.forward() == pytest.approx(answers, abs=1e-3)


@pytest.mark.parametrize("method", methods_but("abd", "dcpoc", quick=["rp2f", "er"]))
def test_every_method_runs_with_it_on_a_device(images, method):
    with pretending():
        succeed(*tiny_fit(images, "run", *METHODS[method], *MUON, "--stop_after_task", 2))
    assert len(results(Path("run"))["task_il"]["matrix"]) in (1, 2)


@pytest.mark.parametrize("method", ["abd", "dcpoc"])
def test_methods_that_draw_images_refuse_the_crops(images, method):
    assert "train_crop 1" in refused(*tiny_fit(images, "run", *METHODS[method], *MUON))


@pytest.mark.slow
def test_two_processes_agree(images, tmp_path):
    options = [*MUON, "--trainer.devices", 2, *probe("Dump", folder=str(tmp_path))]
    assert finish(start(*tiny_fit(images, "run", *options))).status == 0
    first, second = (torch.load(f"1-train-1-early.{rank}", weights_only=True) for rank in (0, 1))
    weights = [name for name in first if name.endswith("weight")]
    torch.testing.assert_close(*({n: s[n] for n in weights} for s in (first, second)))
