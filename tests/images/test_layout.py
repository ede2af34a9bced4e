"""Which folders are splits, which are classes, and where links may lead."""

import shutil
from pathlib import Path

import pytest
import torch

from harness import CLASSES, checkpoint_of, copy_classes, folder_fit, refused, results, succeed
from rp2f.config.options import DataOptions
from rp2f.data.module import Process, TaskDataModule
from rp2f.errors import InputError

CPU = Process(torch.device("cpu"))


@pytest.fixture
def root(images, tmp_path):
    return shutil.copytree(images, tmp_path / "photos")


def read(root, **options):
    data = TaskDataModule(DataOptions("folders", str(root), tasks=1, **options))
    data.read_for_training()
    return data


def sizes(data):
    return data.tasks, len(data.train), len(data.scored_set(0))


def rename(root, train, test):
    (root / "train").rename(root / train)
    (root / "test").rename(root / test)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        *[("Training", "Testing"), ("train", "eval"), ("train", "test1"), ("Train", "TEST")],
        *[("seg_train", "seg_test"), ("training_set", "test-set"), ("TrainData", "valdata")],
        *[("cats_train", "cats_test"), ("01 train", "02 Validation"), ("train2017", "val2017")],
    ],
)
def test_splits_go_by_the_names_that_people_give_them(root, train, test):
    rename(root, train, test)
    assert sizes(read(root)) == ([CLASSES], 72, 21)


def test_a_test_folder_comes_before_a_validation_folder_and_others(root):
    for other in ("val", "train_augmented"):
        copy_classes(root, root / other, CLASSES, ["train"])
    data = read(root)
    assert sizes(data) == ([CLASSES], 72, 21)
    assert "train_augmented" in data.reader.notes()[0]


@pytest.mark.parametrize(
    ("train", "test"),
    [("2023", "2024"), ("train", "new photos"), ("train1", "train2"), ("steam train", "test tube")],
)
def test_siblings_that_cannot_be_told_apart_stop_the_run(root, train, test):
    rename(root, train, test)
    message = refused(*folder_fit(root, "run", "--data.tasks", 1))
    assert all(words in message for words in (train, test, "--data.layout classes"))


def test_a_split_beside_unlabelled_photos_is_no_class(root):
    (root / "test" / "ant").rename(root / "unsorted")
    shutil.rmtree(root / "test")
    assert "looks like a split" in refused(*folder_fit(root, "run", "--data.tasks", 1))


def test_they_are_classes_if_the_user_or_the_model_says_so(root, tmp_path):
    rename(root, "day", "night")
    succeed(*folder_fit(root, "run", "--data.tasks", 1, "--data.layout", "classes"))
    assert results(tmp_path / "run")["tasks"] == [["day", "night"]]
    assert "Accuracy" in succeed("test", "--ckpt_path", checkpoint_of(tmp_path / "run")).out


@pytest.mark.parametrize(
    "names", [("Glass", "glass"), ("café", "cafe\u0301"), ("\ufb01sh", "fish"), ("owl", "owl ")]
)
def test_two_spellings_of_a_name_are_never_two_classes(root, names):
    one, other = names
    (root / "train" / "ant").rename(root / "train" / one)
    (root / "test" / "ant").rename(root / "test" / other)
    assert read(root).scored_set(0).counts()[one] == 4
    (root / "train" / "bee").rename(root / "train" / other)
    with pytest.raises(InputError, match="read alike"):
        read(root)


def test_learn_knows_a_class_in_another_case(finished, root):
    for name in CLASSES:
        (root / "test" / name).rename(root / "test" / name.upper())
    command = ["learn", "--ckpt_path", checkpoint_of(finished()), "--data.root", root / "test"]
    assert "21 new photos: 4 of 'ant'" in succeed(*command).out


@pytest.mark.parametrize("target", [".", "..", "train", "train/bee", "test", "test/bee"])
def test_a_link_gives_a_class_no_images_of_others(root, target):
    (root / "train" / "ant" / "link").symlink_to(root / target)
    (root / "train" / "everything").symlink_to(root)
    assert sizes(data := read(root)) == ([CLASSES], 72, 21)
    assert "Not following links" in data.reader.notes()[0]


def test_links_to_photos_that_are_kept_elsewhere_are_followed_once(root, tmp_path):
    (root / "train" / "ant").rename(tmp_path / "store")
    (root / "train" / "ant").mkdir()
    for name in ("2024", "latest"):
        (root / "train" / "ant" / name).symlink_to(tmp_path / "store")
    assert sizes(read(root)) == ([CLASSES], 72, 21)


def test_a_link_to_itself_is_a_broken_file(root):
    for folder in (root, root / "train", root / "train" / "ant"):
        (folder / "loop").symlink_to("loop")
    assert "--data.skip_broken true" in refused(*folder_fit(root, "run"))
    assert sizes(read(root, skip_broken=True)) == ([CLASSES], 72, 21)


def test_a_file_that_goes_during_a_large_run_is_skipped_if_that_is_allowed(root, monkeypatch):
    monkeypatch.setattr("rp2f.index.image_set.MAX_RESIDENT_BYTES", 1000)
    strict, data = read(root), read(root, skip_broken=True)
    before = data.train.images
    for split in ("train", "test"):
        Path(root, split, "ant", "00.png").unlink()
    with pytest.raises(InputError, match=r"00\.png.*Restore it"):
        strict.train[torch.arange(4)]
    assert torch.equal(data.train.images, torch.cat([before[1:2], before[1:]]))
    assert sum(len(batch.labels) for batch in data.scored_batches(0, CPU)) == 20
    shutil.rmtree(root / "train" / "bee")
    with pytest.raises(InputError, match="Every image of the class 'bee' is gone"):
        data.train[torch.arange(24)]
