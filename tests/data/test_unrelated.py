import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torchvision.datasets import SVHN

from harness import random_lesson, refused, results, succeed, tiny_fit
from rp2f.data import unrelated
from rp2f.errors import InputError
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader


def muc(images, source, *more):
    options = ["--config", "muc-lwf", "--data.tasks", 2, "--data.unrelated", source]
    return tiny_fit(images, "run", *options, *more)


def write_noise(folder, seed=0):
    """Write nested images of several sizes and formats, and the clutter of real folders."""
    rng = np.random.default_rng(seed)
    (folder / "more").mkdir(parents=True)
    for index, name in enumerate(["a.png", "b.JPG", "more/c.bmp"]):
        Image.fromarray(rng.integers(256, size=(9 + index, 20), dtype=np.uint8)).save(folder / name)
    for name in (".DS_Store", "digitStruct.mat"):
        (folder / name).write_text("no image")
    return folder


@pytest.mark.parametrize("have", [10, 100])
def test_an_epoch_draws_as_many_as_the_task_has_and_repeats_only_if_it_must(have):
    pixels = torch.arange(have, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 8, 8, 3)
    lesson = random_lesson(unrelated=ImageSet.of(pixels, torch.zeros(have), [""]))
    first, second = (
        (255 * torch.cat(list(lesson.unrelated_batches()))[:, 0, 0, 0]).round().long() for _ in "12"
    )
    assert (len(first), len(set(first.tolist()))) == (24, min(have, 24))
    assert first.bincount().max() == -(-24 // have)
    assert first.bincount().tolist() != second.bincount().tolist()


def test_a_folder_may_move_but_other_images_are_refused(images):
    other = write_noise(Path("other"), seed=1)
    succeed(*muc(images, write_noise(Path("svhn")), "--stop_after_task", 1))
    assert results(Path("run"))["unrelated"].startswith("3 images, ")
    assert "holds other images" in refused(*muc(images, other))
    succeed(*muc(images, shutil.move("svhn", "moved")))
    assert "holds other images" in refused(*muc(images, other))  # though the run is complete


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("null", "muc-lwf needs images that belong to no task. Pass --data.unrelated"),
        ("nowhere", "nowhere does not exist"),
        ("empty", "empty holds no images"),
        ("broken", "--data.skip_broken"),
        ("{images}", "images of the tasks themselves"),
        ("{images}/train/ant", "images of the tasks themselves"),
    ],
)
def test_unusable_sources_are_refused(images, source, words):
    Path("empty").mkdir()
    (write_noise(Path("broken")) / "a.png").write_bytes(b"cut")
    message = refused(*muc(images, source.format(images=images)))
    assert words in message
    assert "data.unrelated" in message
    assert not Path("run").exists()


def test_svhn_is_downloaded_once_or_read_from_a_folder(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3, 5), dtype=np.uint8)
    savemat("official.mat", {"X": pixels, "y": np.ones((5, 1))})
    md5 = hashlib.md5(Path("official.mat").read_bytes()).hexdigest()
    monkeypatch.setitem(SVHN.split_list, "train", ["unused", "train_32x32.mat", md5])
    monkeypatch.setattr(
        "rp2f.data.download.download_url",
        lambda url, root, name, checksum: shutil.move("official.mat", Path(root, name)),
    )
    for source in ("SVHN", "svhn", "data"):
        images = unrelated.read_unrelated(
            unrelated.unrelated_source(source), tmp_path / "data", ImageReader()
        )
        assert np.array_equal(images.images, pixels.transpose(3, 0, 1, 2))
    Path("data/train_32x32.mat").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        unrelated.read_unrelated("svhn", tmp_path / "data", ImageReader())
    with pytest.raises(InputError, match=r"train_32x32\.mat, or point --data\.unrelated"):
        unrelated.read_unrelated("svhn", tmp_path / "elsewhere", ImageReader())
