"""A checkpoint is data: it has nothing imported, built, written or allocated."""

import json
import shutil
import sys
import zipfile
from functools import reduce
from pathlib import Path

import pytest
import torch

import rp2f as package
from harness import (
    CLASSES,
    checkpoint_of,
    copy_classes,
    folder_fit,
    refused,
    results,
    rp2f,
    saved,
    succeed,
)

STRANGER = """
from pathlib import Path
from lightning import Callback

Path("imported").touch()

class Thing(Callback):
    pass
"""


@pytest.fixture
def new(images, tmp_path):
    root = copy_classes(images, tmp_path / "new", CLASSES[:2], ["test"])
    for name in CLASSES[:2]:
        (root / name).rename(root / f"other {name}")
    return root


@pytest.fixture
def stranger(tmp_path, monkeypatch):
    Path("stranger.py").write_text(STRANGER)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("stranger", None)
    assert not Path("imported").exists()


def edited(run, changes):
    """A copy of the run's checkpoint, with values at paths under its model."""
    checkpoint = saved(run)
    for path, value in changes.items():
        *parents, key = [int(part) if part.isdecimal() else part for part in path.split("/")]
        place = (
            checkpoint["rp2f"]["model"] | checkpoint["rp2f"] | {"weights": checkpoint["state_dict"]}
        )
        for parent in parents:
            place = place[parent]
        (place if parents else checkpoint["rp2f"]["model"])[key] = value
    torch.save(checkpoint, "edited.ckpt")
    return "edited.ckpt"


def every_command(checkpoint, images):
    opened = ["--ckpt_path", checkpoint]
    return [
        ["predict", *opened, "--images", images],
        ["test", *opened],
        ["export", *opened, "--output", "m.onnx"],
        ["learn", *opened, "--data.root", images, "--run_dir", "v2"],
    ]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("backbone/class_path", "stranger.Thing"),
        ("method/class_path", "stranger.Thing"),
        ("method/init_args/regulariser", {"class_path": "stranger.Thing"}),
    ],
)
def test_no_command_imports_what_a_checkpoint_names(finished, new, stranger, path, value):
    checkpoint = edited(finished("mas"), {f"settings/{path}": value})
    for command in every_command(checkpoint, new):
        assert "--trust stranger" in refused(*command)
    with pytest.raises(package.InputError, match=r"trust=\['stranger'\]"):
        package.load(checkpoint, trust=["strange"])


@pytest.mark.parametrize("value", ["stranger.Thing", json.dumps({"class_path": "stranger.Thing"})])
def test_nor_under_another_spelling(finished, new, stranger, value):
    checkpoint = edited(finished("mas"), {"settings/method/init_args/regulariser": value})
    predict, *_, learn = every_command(checkpoint, new)
    succeed(*predict)  # which builds no method
    assert "--trust stranger" in refused(*learn)


def test_a_runs_folder_cannot_name_a_class_either(finished, new, stranger):
    places = shutil.copytree(finished(), Path("run")) / "places.json"
    stored = json.loads(places.read_text())
    method = stored["settings"]["method"]
    method["init_args"]["class_path"], method["class_path"] = method["class_path"], "stranger.Thing"
    places.write_text(json.dumps(stored))
    succeed(*every_command(checkpoint_of(Path("run")), new)[-1])


def test_what_rp2fs_modules_import_is_not_theirs(finished, images):
    checkpoint = edited(finished(), {"settings/backbone/class_path": "rp2f.networks.resnet.F"})
    assert "--trust torch.nn" in refused(*every_command(checkpoint, images)[0])


def test_learn_inherits_no_callback_logger_or_folder(finished, new, stranger):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logged"}}
    stored = {
        "trainer/callbacks+": "stranger.Thing",
        "trainer/plugins+": ["stranger.Thing"],
        "trainer/logger.class_path": "stranger.Thing",
        "trainer.callbacks": "stranger.Thing",
        "trainer.logger": logger,
        "run_dir": "elsewhere",
        "trust": ["stranger"],
    }
    checkpoint = edited(finished(), {f"settings/{k}": v for k, v in stored.items()})
    succeed("learn", "--ckpt_path", checkpoint, "--data.root", new)
    assert {path.name for path in Path().iterdir() if path.is_dir()} == {"new", "runs"}


def test_nothing_is_downloaded_on_a_checkpoints_word(finished, new, monkeypatch):
    monkeypatch.setattr("rp2f.data.download.download_url", lambda *_: pytest.fail("fetch"))
    places = shutil.copytree(finished("muc-mas"), Path("run")) / "places.json"
    stored = json.loads(places.read_text())
    stored["places"][0]["root"], stored["settings"]["data"]["unrelated"] = "planted", "svhn"
    places.write_text(json.dumps(stored))
    checkpoint = checkpoint_of(Path("run"))
    assert "Set --data.root" in refused("test", "--ckpt_path", checkpoint)
    assert "does not exist" in refused("test", "--ckpt_path", checkpoint, "--data.root", new)
    assert "--data.unrelated" in refused("learn", "--ckpt_path", checkpoint, "--data.root", new)
    assert {path.name for path in Path().iterdir()} == {"new", "run"}


def test_a_class_of_ones_own_opens_when_it_is_trusted(images, new, tmp_path):
    succeed(*folder_fit(images, "v1", "--backbone", "probes.Perceptron", "--data.tasks", 1))
    checkpoint = checkpoint_of(tmp_path / "v1")
    predict, test, _, learn = every_command(checkpoint, new)
    for command in (predict, test, learn):
        assert "--trust probes" in refused(*command)
        succeed(*command, "--trust", "other", "--trust", "probes")
    assert "trust" not in results(tmp_path / "v2")["config"]
    assert package.load(checkpoint, trust=["probes"]).tasks == [CLASSES]
    assert "--trust probes" in refused(*predict)  # trust does not last


LAUGHS = reduce(lambda inner, _: [inner] * 10, range(12), [0])
HUGE = torch.zeros(1).expand(10**6, 10**6)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("preprocessing/size", (30_000, 30_000), "image size must be at most 1024"),
        ("preprocessing/size", (8, 0), "image size must be at least 1"),
        ("preprocessing/std", (1.0, 0.0, 1.0), "standard deviation must be at least"),
        ("preprocessing/mean", (0.0, float("nan"), 0.0), "mean must be a finite number"),
        ("preprocessing/crop", 0.0, "crop must be at least"),
        ("preprocessing/interpolation", "magic", "no filter called 'magic'"),
        ("tasks/0", ["x"] * 2_000_000, "classes must be at most 100000"),
        ("tasks/0", [str(n) for n in range(90_000)], "cannot be opened"),
        ("run/results/readouts/fitted/class_il/matrix/0/0", 1e9, "is damaged"),
        ("settings/backbone/init_args/width", 10**6, "backbone.width must be at most"),
        ("learnt", 10**9, "finished tasks must be at most 3"),
        ("readout/grids", [10**6], "readout.grids must be at most"),
        ("readouts", ["other"], "cannot be opened"),
        ("settings/method/name", LAUGHS, "larger than the file"),
        ("weights/readouts.fitted.gaussians.bias", torch.full([6], float("nan")), "NaN"),
        ("weights/readouts.fitted.gaussians.weight", torch.zeros(6, 3), "cannot build the model"),
        ("weights/readouts.fitted.gaussians.covariance", HUGE, "larger than the file"),
        ("weights/method.extractor.stem.1.running_var", -torch.ones(4), "negative variance"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_and_numbers_are_checked_on_opening(finished, images, path, value, words):
    outcome = rp2f(*every_command(edited(finished(), {path: value}), images)[0])
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_an_archive_that_unpacks_to_more_than_it_is_is_refused(finished, images):
    with (
        zipfile.ZipFile(checkpoint_of(finished())) as whole,
        zipfile.ZipFile("packed.ckpt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in whole.namelist():
            packed.writestr(name, whole.read(name))
        packed.writestr("archive/padding", bytes(10**7))
    assert "is damaged" in refused(*every_command("packed.ckpt", images)[0])
