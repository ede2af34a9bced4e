"""A model is at home anywhere: away from its run's folder, and in a Python program."""

import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import rp2f as package
from harness import (
    CLASSES,
    METHODS,
    TESTS,
    assert_same_run,
    checkpoint_of,
    copy_classes,
    finish,
    folder_fit,
    methods_but,
    opened,
    predicted,
    probe,
    python,
    refused,
    results,
    rp2f,
    succeed,
    tensors,
    tiny_fit,
)

TINY = {
    "backbone": {"class_path": "ResNet", "init_args": {"depth": 8, "width": 4}},
    "data": {"tasks": 2, "crop_padding": 1},
    "trainer": {"max_epochs": 1, "accelerator": "cpu"},
}


def plain_part(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        return archive.read(name) + "".join(archive.namelist()).encode()


def test_a_checkpoint_reveals_no_path_and_no_file_name(images, tmp_path):
    old = copy_classes(images, tmp_path / "secret-old", CLASSES[:4], ["train"])
    new = copy_classes(images, tmp_path / "secret-new", CLASSES[4:], ["train"])
    others = shutil.copytree(images / "test" / "ant", tmp_path / "secret-others")
    options = [*METHODS["muc-lwf"], "--data.tasks", 2, "--data.unrelated", others]
    logger = '{"class_path": "CSVLogger", "init_args": {"save_dir": "secret-logs"}}'
    succeed(*folder_fit(old, "secret-v1", *options, "--trainer.logger", logger))
    learn = ["learn", "--ckpt_path", checkpoint_of(tmp_path / "secret-v1"), "--data.root", new]
    stop = probe("AtBatch", task=3, epoch=2, action="SIGTERM")
    assert rp2f(*learn, "--run_dir", "secret-v2", *stop).status
    for run in ("secret-v1", "secret-v2"):
        content = plain_part(checkpoint_of(Path(run)))
        assert b"ant" in content
        assert not [word for word in (b"secret", b".png", bytes(tmp_path)) if word in content]


def test_an_earlier_releases_model_loses_its_file_names_when_it_goes_on(images):
    stored = checkpoint_of(TESTS / "stored" / "format-1-frozen")
    new = copy_classes(images, Path("new"), CLASSES[:2])
    succeed("learn", "--ckpt_path", stored, "--data.root", new, "--run_dir", "v2")
    for word in (b".png", b"weights.pth"):
        assert word in plain_part(stored)
        assert word not in plain_part(checkpoint_of(Path("v2")))


def test_a_checkpoint_by_itself_predicts_is_scored_and_learns(images, tmp_path):
    old = copy_classes(images, tmp_path / "old", CLASSES[:4])
    new = copy_classes(images, tmp_path / "new", CLASSES[4:])
    succeed(*folder_fit(old, "v1", "--data.tasks", 2))
    package.load(checkpoint_of(Path("v1"))).save("saved.ckpt")
    succeed(
        "learn", "--ckpt_path", checkpoint_of(Path("v1")), "--data.root", new, "--run_dir", "v2"
    )
    for file in (shutil.copy(checkpoint_of(Path("v1")), "copied.ckpt"), "saved.ckpt"):
        assert "Set --data.root" in refused("test", "--ckpt_path", file)
        output = ["--output", "results.json", "--overwrite", "true"]
        succeed("test", "--ckpt_path", file, "--data.root", old, *output)
        assert results(tmp_path)["class_il"]["acc"] == results(Path("v1"))["class_il"]["acc"]
        succeed("learn", "--ckpt_path", file, "--data.root", new, "--run_dir", f"from-{file}")
        both = tensors(Path(f"from-{file}"), ""), tensors(Path("v2"), "")
        torch.testing.assert_close(*both, rtol=0, atol=0)


def test_a_run_continues_from_its_checkpoint_alone(images, finished):
    succeed(*tiny_fit(images, "run", "--stop_after_task", 1))
    for name in ("places.json", "config.yaml", "results.json"):
        Path("run", name).unlink()
    assert "optimizer.lr" in refused(*tiny_fit(images, "run", "--optimizer.lr", 0.5))
    succeed(*tiny_fit(images, "run"))
    assert_same_run(Path("run"), finished())


def test_another_runs_places_are_not_taken_for_the_checkpoints(finished):
    shutil.copytree(finished("finetune"), "run")
    shutil.copy(checkpoint_of(finished()), checkpoint_of(Path("run")))
    assert "Set --data.root" in refused("test", "--ckpt_path", checkpoint_of(Path("run")))


def test_predicting_imports_none_of_the_slow_libraries(images, finished):
    commands = [
        ["predict", "--ckpt_path", str(checkpoint_of(finished(method))), "--images", str(images)]
        for method in ("rp2f", "muc-mas")
    ]
    slow = {"lightning", "torchmetrics", "torchvision", "timm", "matplotlib", "torch._dynamo"}
    code = f"import sys, rp2f.cli as c; assert not any(map(c.main, {commands})); "
    code += f"import rp2f; rp2f.load({commands[0][2]!r}); "
    outcome = finish(python("-c", code + f"assert not (found := {slow} & {{*sys.modules}}), found"))
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("method", methods_but(quick=("rp2f", "frozen", "praka", "clser", "eft")))
def test_an_encoder_and_its_readout_answer_as_the_whole_method_does(images, finished, method):
    light, whole = package.load(checkpoint_of(finished(method))), opened(finished(method))
    files = sorted(images.glob("test/*/00.png"))
    assert light.predict(files) == whole.predict(files)
    torch.testing.assert_close(light.stored()[1], dict(whole.stored()[1]), rtol=0, atol=0)


def test_python_fits_what_the_command_fits_and_leaves_nothing_behind(images, tmp_path):
    model = package.fit(images, config="rp2f.yaml", **TINY)
    assert not list(tmp_path.iterdir())
    assert (model.classes, model.tasks) == (CLASSES, [CLASSES[:3], CLASSES[3:]])
    package.fit(images, config="rp2f.yaml", run_dir=tmp_path / "run", **TINY)
    succeed("fit", "--config", "run/config.yaml", "--run_dir", "again")
    rows = predicted(Path("again"), images / "test")
    answers = model.predict([row["path"] for row in rows])
    assert [f"{a.label} {a.confidence:.4f}" for a in answers] == [
        f"{row['label']} {row['confidence']}" for row in rows
    ]
    with pytest.raises(package.InputError, match=r"optimizer\.lr must be above 0"):
        package.fit(images, optimizer={"lr": 0})
