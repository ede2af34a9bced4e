"""Folders as people keep them."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from harness import (
    CLASSES,
    assert_same_run,
    copy_classes,
    folder_fit,
    refused,
    results,
    succeed,
    write_folders,
)
from rp2f.config.options import DataOptions
from rp2f.data.module import TaskDataModule
from rp2f.index.image_set import LazyImages


def read(root, **options):
    data = TaskDataModule(DataOptions("folders", str(root), **{"tasks": 1} | options))
    data.read_for_training()
    return data


def contents(image_set):
    labels = image_set.labels.tolist()
    return [(x.numpy().tobytes(), y) for x, y in zip(image_set.images, labels, strict=True)]


def assert_same_data(one, other):
    assert one.tasks == other.tasks
    assert contents(one.train) == contents(other.train)
    assert contents(one.scored_set(0)) == contents(other.scored_set(0))


@pytest.fixture
def root(images, tmp_path):
    return shutil.copytree(images, tmp_path / "my photos")


def test_clutter_and_sub_folders_change_nothing_and_non_images_are_counted(images, root):
    hidden = ["ant/._00.png", "ant/Thumbs.db", ".DS_Store", "__MACOSX/ant/a.png", "bee/.git/b.png"]
    for junk in (*hidden, "ant/a.txt", "bee/b.txt", "cat/c.mov"):
        (root / "train" / junk).parent.mkdir(exist_ok=True, parents=True)
        (root / "train" / junk).write_text("junk")
    (deeper := root / "train" / "dog" / "2024" / "été").mkdir(parents=True)
    (root / "train" / "dog" / "11.png").rename(deeper / "no extension")
    (deeper / "circle").symlink_to(root / "train" / "dog")
    data = read(root)
    assert_same_data(data, read(images))
    assert data.reader.notes() == ["Passed over 3 non-image files: 2 .txt, 1 .mov."]


@pytest.mark.parametrize("layout", ["flat", "train only", "unlabelled test"])
def test_without_test_images_a_share_of_each_class_is_held_out(images, root, layout):
    if layout != "flat":
        shutil.rmtree(root / "test")
    if layout == "unlabelled test":
        shutil.copytree(images / "test" / "ant", root / "test")
    data = read(root / "train" if layout == "flat" else root, holdout=0.25)
    train, test = contents(data.train), contents(data.scored_set(0))
    assert 10 < len(test) < 26
    assert sorted(train + test) == sorted(contents(read(images).train))
    assert_same_data(data, read(images / "train", holdout=0.25))


def test_classes_may_be_called_train_and_test(images, tmp_path):
    root = copy_classes(images, tmp_path / "flat", CLASSES[:3], ["train"])
    (root / "ant").rename(root / "train")
    (root / "bee").rename(root / "test")
    assert read(root).tasks == [["cat", "test", "train"]]
    (root / "train" / "steam").mkdir()
    assert read(root).tasks == [["cat", "test", "train"]]


def test_tasks_are_listed_by_name_and_announced_first(images, tmp_path):
    tasks = "[[fox, ant, cat], [bee, dog]]"
    outcome = succeed(*folder_fit(images, tmp_path, "--data.tasks", tasks))
    assert results(tmp_path)["tasks"] == [["fox", "ant", "cat"], ["bee", "dog"]]
    assert re.match(r"Task 1, 3 classes:\n.*\n +12 +3  fox\n +12 +4  ant\n", outcome.out)
    assert "Left out 1 other class" in outcome.err


def empty_class(root):
    (root / "train" / "gnu").mkdir()


def cut_short(root):
    file = root / "train" / "bee" / "03.png"
    file.write_bytes(file.read_bytes()[:60])


def one_class(root):
    for folder in root.glob("*/[b-z]*"):
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("damage", "tasks", "words"),
    [
        (cut_short, 1, r"03\.png.*\n.*--data.skip_broken true"),
        (empty_class, 1, "no training images of the class 'gnu'"),
        (lambda root: shutil.rmtree(root / "train" / "cat"), 1, "train lacks .* 'cat'"),
        (lambda root: shutil.rmtree(root / "train"), 1, "no train/ folder"),
        (shutil.rmtree, 1, "my photos does not exist"),
        (one_class, 1, "at least two classes .* 'ant'"),
        (Path, "[[ant, bee], [cat]]", r"at least two classes.*\['cat'\]"),
        (Path, "[[ant, bee], [cat, ant]]", "twice: 'ant'"),
        (Path, "[[ant, yak]]", "lacks: 'yak'"),
    ],
)
def test_faults_are_named_before_training(root, damage, tasks, words):
    damage(root)
    assert re.search(words, refused(*folder_fit(root, "run", "--data.tasks", tasks)))
    assert not Path("run").exists()


def test_broken_images_can_be_skipped(root):
    cut_short(root)
    data = read(root, skip_broken=True)
    assert data.train.counts()["bee"] == 11
    assert "03.png" in data.reader.notes()[0]


def test_too_many_files_are_refused(images, monkeypatch):
    monkeypatch.setattr("rp2f.index.reader.MAX_FILES", 50)
    assert "72 files exceed the limit of 50" in refused(*folder_fit(images, "run"))


def test_the_first_image_settles_the_size(tmp_path):
    root = write_folders(tmp_path)
    Image.new("RGB", (50, 31), "red").save(root / "train" / "fox" / "11.png")
    assert torch.equal(read(root).train.images[-1], torch.tensor([255, 0, 0]).expand(8, 8, 3))


def test_a_set_too_large_for_memory_trains_to_the_same_model(images, tmp_path, monkeypatch):
    succeed(*folder_fit(images, expected := Path("resident")))
    monkeypatch.setattr("rp2f.index.image_set.MAX_RESIDENT_BYTES", 1000)
    assert isinstance(read(images).train.source.parts[0].source, LazyImages)
    succeed(*folder_fit(images, "run"))
    assert_same_run(Path("run"), expected)
