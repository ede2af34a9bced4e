"""A run notices when its images, weights or code are no longer those that it began with."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from harness import (
    CLASSES,
    checkpoint_of,
    class_image,
    copy_classes,
    folder_fit,
    probe,
    refused,
    results,
    rp2f,
    succeed,
)

METHOD = """
from rp2f.methods import Method
from own_parts import WEIGHT

class Own(Method):
    def losses(self, batch, lesson):
        return {name: WEIGHT * term for name, term in super().losses(batch, lesson).items()}
"""


@pytest.fixture
def root(images, tmp_path):
    return copy_classes(images, tmp_path / "photos", CLASSES[:4])


def fit(root, run_dir="run", *more):
    quick = ["--config", "finetune", "--data.tasks", 2, "--trainer.max_epochs", 1]
    return folder_fit(root, run_dir, *quick, *more)


def add_photo(file):
    class_image(0, np.random.default_rng(7)).save(file)


def seeds_in_report():
    return re.findall(r"^(?:finetune|method).*?  +(\d) ", succeed("report", "runs").out, re.M)


@pytest.mark.parametrize("until", [1, 2], ids=["halfway", "complete"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda root: add_photo(root / "train/ant/new.png"), "training images: was 48 .* now 49"),
        (lambda root: add_photo(root / "train/ant/00.png"), "training images: was 48 .* now 48"),
        (lambda root: (root / "train/ant/00.png").rename(root / "train/bee/x.png"), "training"),
        (lambda root: (root / "test/ant/00.png").unlink(), "scored images: was 14 .* now 13"),
    ],
    ids=["added", "replaced", "relabelled", "test removed"],
)
def test_other_images_are_named(root, change, words, until):
    succeed(*fit(root), "--stop_after_task", until)
    change(root)
    assert re.search(f"(?s){words}.*--restart true", refused(*fit(root)))


def test_names_and_places_of_images_do_not_matter(root, tmp_path):
    succeed(*fit(root))
    (root / "train/ant/00.png").rename(root / "train/ant/zz.png")
    moved = root.rename(tmp_path / "moved")
    assert "Nothing to train" in succeed(*fit(moved)).out
    assert "were not compared" in succeed(*fit(root)).err  # the old photos may be gone
    assert "typo does not exist" in refused(*fit(tmp_path / "typo"))


def test_restart_trains_again_and_keeps_the_earlier_run(root, tmp_path, monkeypatch):
    command, run = fit(root, "runs/v1", "--restart", "true"), tmp_path / "runs" / "v1"
    succeed(*command)
    before = checkpoint_of(run).read_bytes()
    (root / "train/ant/new.png").touch()
    assert "new.png" in refused(*command)
    assert [path.name for path in run.parent.iterdir()] == ["v1"]

    add_photo(root / "train/ant/new.png")
    assert "v1.replaced-1" in succeed(*command).out
    assert checkpoint_of(run.with_name("v1.replaced-1")).read_bytes() == before
    assert results(run)["inputs"]["training images"].startswith("49 images")
    assert seeds_in_report() == ["1"]
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "Nothing to train" in succeed(*command).out


def test_restart_moves_no_input(root, tmp_path):
    succeed(*fit(root, tmp_path))
    assert "--restart would move" in refused(*fit(root, tmp_path, "--restart", "true"))


def test_runs_on_other_images_are_no_seeds_of_one(root):
    for seed in range(3):
        if seed == 2:
            add_photo(root / "train/ant/new.png")
        succeed(*fit(root, f"runs/{seed}", "--seed_everything", seed))
    assert sorted(seeds_in_report()) == ["1", "2"]


def test_a_users_own_code_counts_and_its_comments_do_not(root, tmp_path, monkeypatch):
    Path("own.py").write_text(METHOD)
    Path("own_parts.py").write_text("WEIGHT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    command = fit(root, "runs/0", "--method", "own.Own")
    try:
        succeed(*command)
        Path("own.py").write_text(f"# a remark\n{METHOD}")
        assert "Nothing to train" in succeed(*command).out
        Path("own.py").write_text(METHOD.replace("WEIGHT *", "2 * WEIGHT *"))
        assert "source of own:" in refused(*command)
        Path("own.py").write_text(METHOD)
        Path("own_parts.py").write_text("WEIGHT = 2")
        assert "source of own_parts:" in refused(*command)
        succeed(*command, "--run_dir", "runs/1", "--seed_everything", 1)
    finally:
        del sys.modules["own"], sys.modules["own_parts"]
    assert seeds_in_report() == ["1", "1"]


def test_a_callback_counts_unless_it_only_watches(root):
    succeed(*fit(root, "runs/0"))
    observe_inputs = ["--trainer.callbacks+", "LearningRateMonitor"]
    assert "Nothing to train" in succeed(*fit(root, "runs/0", *observe_inputs)).out
    assert "callbacks: was none, now probes.Shrink" in refused(
        *fit(root, "runs/0", *probe("Shrink"))
    )
    succeed(*fit(root, "runs/1", "--seed_everything", 1, *probe("Shrink")))
    assert seeds_in_report() == ["1", "1"]


def test_learn_notices_another_model_in_the_same_place(root, images, tmp_path):
    new = copy_classes(images, tmp_path / "new", CLASSES[4:])
    learn = ["learn", "--ckpt_path", "run/checkpoints/last.ckpt", "--data.root", new]
    succeed(*fit(root))
    succeed(*learn, "--run_dir", "v2")
    add_photo(root / "train/ant/new.png")
    succeed(*fit(root, "run", "--restart", "true"))
    assert "starting model: was" in refused(*learn, "--run_dir", "v2")
    shutil.rmtree(root)
    assert "earlier run" in succeed(*learn, "--run_dir", "v2", "--restart", "true").out


def test_a_sweep_notices_too(root):
    succeed(*fit(root, "study/run/a/seed0", "--variant", "a"))
    config = yaml.safe_load(Path("study/run/a/seed0/config.yaml").read_text())
    Path("run.yaml").write_text(yaml.safe_dump(config))
    sweep = ["sweep", "--run_dir", "study", "--protocol", "run.yaml", "--variants", "{a: {}}"]
    assert "1 finished" in succeed(*sweep).out
    add_photo(root / "train/ant/new.png")
    assert "training images: was 48" in refused(*sweep)


def test_an_upgrade_is_recorded_and_strands_no_run(root, tmp_path, monkeypatch):
    assert rp2f(*fit(root, "runs/0"), "--stop_after_task", 1).status == 0
    (first,) = results(tmp_path / "runs/0")["releases"]
    monkeypatch.setattr("rp2f.training.fitting.release", lambda: "9.0.0+later")
    succeed(*fit(root, "runs/0"))
    assert results(tmp_path / "runs/0")["releases"] == [first, "9.0.0+later"]
    succeed(*fit(root, "runs/1", "--seed_everything", 1))
    assert seeds_in_report() == ["2"]
    monkeypatch.setattr("rp2f.methods.Finetune.revision", 2)
    succeed(*fit(root, "runs/2", "--seed_everything", 2))
    assert seeds_in_report() == ["2", "1"]
