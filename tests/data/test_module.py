import shutil

import pytest
import torch

from harness import CLASSES, write_folders
from rp2f.config.options import DataOptions
from rp2f.data.module import Process, TaskDataModule
from rp2f.errors import InputError
from rp2f.index.tasks import split_classes

CPU = Process(torch.device("cpu"))


def read(root, **options):
    data = TaskDataModule(DataOptions("cifar100", str(root), **{"tasks": 3} | options))
    data.read_for_training()
    return data


def pixels(image_set):
    return {image.numpy().tobytes() for image in image_set.images}


def test_natural_order_and_uneven_tasks():
    assert split_classes("abcdefg", 3, None) == [list("abc"), list("de"), list("fg")]


def test_seed_1993_gives_the_class_order_that_the_field_uses():
    assert split_classes(range(100), 20, 1993)[0] == [68, 56, 78, 8, 23]


def test_a_lesson_holds_its_own_tasks_with_labels_from_zero(images):
    data = read(images, class_order_seed=1)
    assert sorted(name for task in data.tasks for name in task) == CLASSES
    lesson = data.teach(range(1, 2), CPU)
    assert lesson.images.dtype == torch.uint8
    everything = read(images, tasks=1).train
    for label, name in enumerate(data.tasks[1]):
        assert torch.equal(lesson.images[lesson.labels == label], everything.select([name]).images)
    assert data.teach(range(3), CPU).labels.bincount().tolist() == [12] * 6


def test_validation_is_cut_from_every_class_and_needs_no_test_images(tmp_path):
    root = write_folders(tmp_path)
    whole = read(root).training_images(range(1))
    shutil.rmtree(root / "test")
    data = read(root, validation=0.25)
    train, held = data.training_images(range(1)), data.scored_set(0)
    assert held.counts() == {"ant": 3, "bee": 3}
    assert pixels(train).isdisjoint(pixels(held))
    assert pixels(train) | pixels(held) == pixels(whole)


@pytest.mark.parametrize(("split", "lack"), [("train", "training"), ("test", "test")])
def test_a_class_missing_from_one_split_is_named(tmp_path, split, lack):
    shutil.rmtree(write_folders(tmp_path) / split / "cat")
    with pytest.raises(InputError, match=f"no {lack} images of the class 'cat'"):
        read(tmp_path, tasks=2)
