"""No file is replaced by surprise, and a full disk is never a success."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from harness import (
    CLASSES,
    checkpoint_of,
    copy_classes,
    finish,
    folder_fit,
    python,
    refused,
    rp2f,
    succeed,
    tiny_fit,
    write_tiny_imagenet,
)

# Past this limit a write is cut short, and the next one fails, as on a full disk.
WITH_LITTLE_ROOM = """
import resource, sys
from rp2f.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
raise SystemExit(main(sys.argv[1:]))
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("command", ["predict", "test", "export"])
def test_replacing_a_file_needs_overwrite(finished, images, command, monkeypatch):
    monkeypatch.setattr("rp2f.cli.models.to_onnx", lambda *_: b"model")
    (mine := Path("mine")).write_text("a day's work")
    more = ["--images", images] if command == "predict" else []
    args = [command, "--ckpt_path", checkpoint_of(finished()), *more, "--output", mine]
    assert "--overwrite true" in refused(*args)
    assert mine.read_text() == "a day's work"
    succeed(*args, "--overwrite", "true")
    assert mine.read_text() != "a day's work"


def test_an_input_is_never_replaced(finished, images, tmp_path):
    run = shutil.copytree(finished(), tmp_path / "run")
    photos = shutil.copytree(images / "test" / "ant", tmp_path / "photos")
    (photos / "00.png").rename(photos / "no extension")
    Path("options.yaml").write_text("batch_size: 4")
    Path("link").symlink_to(checkpoint_of(run))
    command = ["predict", "--ckpt_path", checkpoint_of(run), "--images", photos]
    command += ["--config", "options.yaml", "--overwrite", "true", "--output"]
    inputs = [photos / "01.png", photos / "no extension", "options.yaml", "link"]
    for output in (*inputs, checkpoint_of(run), run / "results.json"):
        assert "would overwrite" in refused(*command, output)
    for _ in range(2):
        succeed(*command, photos / "labels.csv")


@pytest.mark.parametrize(
    ("splits", "run_dir"),
    [
        (["train"], "photos"),
        (["train"], "photos/runs/v1"),
        (["train"], "photos/ant"),
        (["train", "test"], "photos"),
        (["train", "test"], "photos/test/ant/v1"),
    ],
)
def test_a_run_cannot_lie_among_its_images(images, tmp_path, splits, run_dir):
    root = copy_classes(images, tmp_path / "photos", CLASSES, splits)
    before = sorted(root.rglob("*"))
    assert "among the images" in refused(*folder_fit(root, run_dir))
    assert sorted(root.rglob("*")) == before


def test_a_run_may_lie_beside_the_splits(images, tmp_path):
    root = shutil.copytree(images, tmp_path / "photos")
    command = folder_fit(root, root / "runs" / "v1", "--data.tasks", 1)
    succeed(*command)
    assert "Nothing to train" in succeed(*command).out


def test_a_run_may_lie_beside_a_public_data_set_and_not_in_it(tmp_path):
    write_tiny_imagenet(tmp_path / "tiny-imagenet-200")
    options = ["--data.dataset", "tiny-imagenet", "--stop_after_task", 1]
    succeed(*tiny_fit(".", "runs/v1", *options))
    assert "among the images" in refused(*tiny_fit(".", "tiny-imagenet-200/train/v1", *options))


@pytest.fixture
def figures(monkeypatch):
    """The names of the figures that a report has."""
    from rp2f.reports.figures import Picture

    def draw_all(protocols):
        return [Picture(name, "", "", b"png", b"pdf") for name in names]

    names = ["first"]
    monkeypatch.setattr("rp2f.reports.figures.draw_all", draw_all)
    return names


def test_a_report_refreshes_its_own_files_and_no_others(finished, figures):
    command = ["report", finished(), "--output", "out"]
    Path("out").mkdir()
    for name in ("tables.tex", "notes.txt"):
        Path("out", name).write_text("mine")
    assert "tables.tex. Pass --overwrite true" in refused(*command)
    assert contents("out") == {"tables.tex": b"mine", "notes.txt": b"mine"}
    succeed(*command, "--overwrite", "true")
    figures[:] = ["second"]
    succeed(*command)
    assert {name.partition(".")[0] for name in contents("out")} == {
        *("notes", "report", "second", "tables")
    }


def test_a_full_disk_leaves_the_earlier_report_whole(finished, figures, monkeypatch):
    succeed("report", finished(), "--output", "out")
    before, writes, other = contents("out"), iter(range(3)), finished("finetune")

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("os.fsync", fsync)
    outcome = rp2f("report", other, "--output", "out")
    assert (outcome.status, "No space" in outcome.err) == (1, True)
    assert contents("out") == before


def test_predictions_that_are_cut_short_are_a_failure(finished, images):
    code = f"import os; os.dup2(os.open('out.csv', os.O_WRONLY | os.O_CREAT), 1){WITH_LITTLE_ROOM}"
    command = ["predict", "--ckpt_path", checkpoint_of(finished()), "--images", images]
    outcome = finish(python("-c", code, *command, PYTHONUNBUFFERED="1"))
    assert Path("out.csv").stat().st_size == 3000
    assert (outcome.status, outcome.err.count("\n"), "cut short" in outcome.err) == (1, 1, True)


@pytest.mark.slow
def test_tensorboard_on_a_full_disk_says_so_in_a_line(images):
    command = tiny_fit(images, "run", "--data.tasks", 1, "--data.batch_size", 2)
    outcome = finish(python("-c", WITH_LITTLE_ROOM, *command))
    assert (outcome.status, outcome.err.count("\n")) == (1, 1), outcome.err
    assert "Cannot write to run/tensorboard" in outcome.err
