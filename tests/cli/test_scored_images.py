"""A score counts each image once, and none that the model has learnt."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from harness import (
    CLASSES,
    checkpoint_of,
    class_image,
    copy_classes,
    folder_fit,
    predicted,
    refused,
    results,
    succeed,
    write_folders,
)
from rp2f.config.options import DataOptions
from rp2f.data.module import TaskDataModule


def scored(run, root):
    command = ["test", "--ckpt_path", checkpoint_of(Path(run)), "--data.root", root]
    outcome = succeed(*command, "--output", "o.json", "--overwrite", "true")
    return json.loads(Path("o.json").read_text()), outcome.err


def read(root, **options):
    data = TaskDataModule(DataOptions("folders", str(root), tasks=1, **options))
    data.read_for_training()
    return data


def pixels(images):
    return {image.numpy().tobytes() for image in images.images}


def test_the_training_folder_has_nothing_to_score(finished, images):
    command = ["test", "--ckpt_path", checkpoint_of(finished()), "--data.root", images / "train"]
    assert "Not scoring 72 images that the model learnt" in refused(*command)


def test_learnt_photos_are_known_under_other_names_and_formats(finished, images, tmp_path):
    mixed = copy_classes(images, tmp_path / "mixed", CLASSES, ["test"])
    for name in CLASSES:
        shutil.copy(images / "train" / name / "00.png", mixed / name / "fresh.png")
        Image.open(images / "train" / name / "01.png").save(mixed / name / "fresh.bmp")
    shutil.copy(mixed / "ant" / "00.png", mixed / "ant" / "00 copy.png")
    found, notes = scored(finished(), mixed)
    assert found["class_il"]["matrix"] == results(finished())["class_il"]["matrix"][-1:]
    assert found["scored"] == [[7, 7, 7]]
    assert ("Not scoring 12 images" in notes, "1 duplicate" in notes) == (True, True)


def test_fresh_photos_are_scored_in_a_folder_that_was_used_before(images, tmp_path):
    root = copy_classes(images, tmp_path / "photos", CLASSES[:2], ["train"])
    succeed(*folder_fit(root, "run", "--data.tasks", 1))
    shutil.rmtree(root)
    copy_classes(images, root, CLASSES[:2], ["test"])
    assert scored("run", root)[0]["scored"] == [[7]]


def test_a_photo_on_both_sides_of_a_split_is_only_learnt(images, tmp_path):
    root = shutil.copytree(images, tmp_path / "photos")
    shutil.copy(root / "train" / "ant" / "00.png", root / "test" / "ant" / "twin.png")
    data = read(root)
    assert (data.train.counts()["ant"], data.scored_set(0).counts()["ant"]) == (12, 4)


@pytest.mark.parametrize("options", [{"holdout": 0.5}, {"validation": 0.5}])
def test_no_twin_of_a_training_photo_is_held_out(images, tmp_path, options):
    root = copy_classes(images, tmp_path / "photos", CLASSES, ["train"])
    for file in list(root.glob("*/*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
    data = read(root, **options)
    assert len(data.scored_set(0)) > 0
    assert pixels(data.train).isdisjoint(pixels(data.scored_set(0)))


@pytest.mark.parametrize("options", [{}, {"validation": 0.3}])
def test_no_photo_changes_sides_when_others_come_or_it_is_renamed(tmp_path, options):
    root = write_folders(tmp_path, CLASSES[:2], train=150) / "train"
    before, rng = read(root, **options), np.random.default_rng(1)
    for index, file in enumerate(sorted(root.glob("*/*"), reverse=True)):
        file.rename(file.with_name(f"a{index:03}.png"))
    for index in range(20):
        class_image(0, rng).save(root / "ant" / f"{index}.png")
    after = read(root, **options)
    assert pixels(before.train) < pixels(after.train)
    assert pixels(before.scored_set(0)) <= pixels(after.scored_set(0))
    assert len(before.scored_set(0)) / 300 == pytest.approx(0.24 if options else 0.2, abs=0.06)


def test_every_class_keeps_a_photo_to_learn_from(tmp_path):
    root = write_folders(tmp_path, train=2) / "train"
    assert min(read(root, holdout=0, validation=0.99).train.counts().values()) == 1


def test_class_il_counts_images_and_task_il_tasks(tmp_path):
    root = write_folders(tmp_path / "photos", CLASSES[:4], test=(2, 2, 18, 18))
    succeed(*folder_fit(root, "run", "--data.tasks", 2, "--config", "finetune"))
    found, rows = results(tmp_path / "run"), predicted(tmp_path / "run", root / "test")
    share = 100 * np.mean([row["label"] == Path(row["path"]).parent.name for row in rows])
    assert share != pytest.approx(np.mean(found["class_il"]["matrix"][-1]), abs=1)
    assert found["class_il"]["acc"] == pytest.approx(share)
    assert found["task_il"]["acc"] == pytest.approx(np.mean(found["task_il"]["matrix"][-1]))
    assert f" {share:.2f} " in succeed("report", "run").out


def test_an_official_test_set_is_scored_whole(images, tmp_path, monkeypatch):
    def count():
        data = TaskDataModule(DataOptions("cifar100", str(root), tasks=1))
        data.read_for_training()
        return len(data.scored_set(0))

    root = shutil.copytree(images, tmp_path / "cifar")
    shutil.copy(root / "train" / "ant" / "00.png", root / "test" / "ant" / "twin.png")
    assert count() == 21
    monkeypatch.setattr("rp2f.data.public.OFFICIAL_TEST_IMAGES", {"cifar100": 22})
    assert count() == 22
