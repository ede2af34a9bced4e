import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import CIFAR10, CIFAR100

from harness import CLASSES, write_folders, write_tiny_imagenet
from rp2f.data import public
from rp2f.data.public import READERS
from rp2f.errors import InputError
from rp2f.index.reader import ImageReader


def read(name, root, split):
    return READERS[name](root, split, ImageReader())


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def assert_same(one, other):
    assert one.classes == other.classes
    assert torch.equal(one.labels, other.labels)
    assert torch.equal(one.images, other.images)


@pytest.fixture
def serve(monkeypatch):
    """Answer the next download with a local file, or fail it if there is none."""

    def answer_with(archive):
        def download_url(url, root, filename, checksum):
            if archive is None:
                Path(root, filename).write_bytes(b"the first half")
                raise ConnectionResetError("connection reset")
            shutil.copy(archive, Path(root, filename))

        monkeypatch.setattr("rp2f.data.download.download_url", download_url)

    return answer_with


@pytest.mark.parametrize(("name", "official"), [("cifar10", CIFAR10), ("cifar100", CIFAR100)])
def test_cifar_is_downloaded_once(tmp_path, monkeypatch, serve, name, official):
    folder = tmp_path / official.base_folder
    folder.mkdir()
    planes = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
    labels = "labels" if name == "cifar10" else "fine_labels"
    (folder / "part").write_bytes(pickle.dumps({"data": planes.reshape(3, -1), labels: [1, 0, 1]}))
    (folder / "meta").write_bytes(pickle.dumps({"names": ["apple", "bear"]}))
    archive = shutil.make_archive("archive", "gztar", tmp_path, official.base_folder)
    for attribute, value in {
        "train_list": [["part", md5(folder / "part")]],
        "test_list": [["part", md5(folder / "part")]],
        "meta": {"filename": "meta", "key": "names", "md5": md5(folder / "meta")},
    }.items():
        monkeypatch.setattr(official, attribute, value)

    serve(archive)
    train = read(name, tmp_path / "data", "train")
    assert (train.classes, train.labels.tolist()) == (["apple", "bear"], [1, 0, 1])
    assert torch.equal(train.images.permute(0, 3, 1, 2), torch.from_numpy(planes))
    serve(None)
    assert_same(read(name, tmp_path / "data" / official.base_folder, "test"), train)
    (tmp_path / "data" / official.base_folder / "part").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        read(name, tmp_path / "data", "train")


@pytest.mark.parametrize(
    ("name", "archive"),
    [
        ("cifar10", "cifar-10-python.tar.gz"),
        ("cifar100", "cifar-100-python.tar.gz"),
        ("tiny-imagenet", "tiny-imagenet-200.zip"),
        ("imagenet-r", "imagenet-r.tar"),
        ("cub200", "CUB_200_2011.tgz"),
    ],
)
def test_a_failed_download_says_what_to_put_where(tmp_path, serve, name, archive):
    serve(None)
    with pytest.raises(InputError, match=f"Save http.*/{archive} as {tmp_path / archive}"):
        read(name, tmp_path, "train")
    assert not list(tmp_path.glob("[!.]*"))


def test_an_archive_saved_by_hand_is_checked_and_used(tmp_path, monkeypatch, serve):
    source = write_tiny_imagenet(tmp_path / public.TINY_IMAGENET_FOLDER)
    archive = shutil.make_archive(f"data/{source.name}", "zip", tmp_path, source.name)
    serve(None)
    with pytest.raises(InputError, match="zip is damaged"):
        read("tiny-imagenet", tmp_path / "data", "test")
    monkeypatch.setattr(public, "TINY_IMAGENET_MD5", md5(archive))
    expected = read("tiny-imagenet", source, "test")
    assert_same(read("tiny-imagenet", tmp_path / "data", "test"), expected)


def test_tiny_imagenet_labels_follow_the_annotations(tmp_path):
    root = write_tiny_imagenet(tmp_path)
    train, test = (read("tiny-imagenet", root, split) for split in ("train", "test"))
    assert train.counts() == dict.fromkeys(CLASSES, 4)
    assert train.images.shape == (24, 8, 8, 3)
    fox = np.asarray(Image.open(root / "val" / "images" / "val_0.JPEG"))
    assert np.array_equal(test.select(["fox"]).images[0], fox)

    annotations = root / "val" / "val_annotations.txt"
    text = annotations.read_text()
    annotations.write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert_same(read("tiny-imagenet", root, "test"), test)
    annotations.write_text(text + "val_99.JPEG\tfox\n")
    with pytest.raises(InputError, match=r"line 7.*val_99"):
        read("tiny-imagenet", root, "test")


def test_digits_has_disjoint_splits_of_all_its_images():
    train, test = (read("digits", Path("unused"), split) for split in ("train", "test"))
    assert (len(train), len(test)) == (1438, 359)
    assert {i.numpy().tobytes() for i in train.images}.isdisjoint(
        i.numpy().tobytes() for i in test.images
    )


def test_clutter_in_class_folders_changes_nothing(tmp_path):
    clean = read("cifar100", write_folders(tmp_path), "train")
    for junk in ("ant/._00.png", "ant/Thumbs.db", ".DS_Store", "__MACOSX/a.png", ".git/b.png"):
        (tmp_path / "train" / junk).parent.mkdir(exist_ok=True)
        (tmp_path / "train" / junk).write_text("junk")
    first = tmp_path / "train" / "ant" / "00.png"
    Image.open(first).convert("RGBA").save(first.with_suffix(".JPG"), format="PNG")
    first.unlink()
    assert_same(read("cifar100", tmp_path, "train"), clean)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_cub_follows_its_official_split(tmp_path, ending):
    plain, official = write_folders(tmp_path / "plain"), tmp_path / "CUB_200_2011"
    names, sides = [], []
    for number, file in enumerate(sorted(plain.glob("*/*/*")), start=1):
        split, name = file.parts[-3], f"{file.parts[-2]}/{file.parts[-3]}_{file.name}"
        (official / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, official / "images" / name)
        names.append(f"{number} {name}{ending}")
        sides.insert(0, f"{number} {int(split == 'train')}{ending}")
    (official / "images.txt").write_bytes("".join(names).encode())
    (official / "train_test_split.txt").write_bytes("".join(sides).encode())
    for split, root in (("train", tmp_path), ("test", official)):
        assert_same(read("cub200", root, split), read("cub200", plain, split))
    (official / "train_test_split.txt").write_text("".join(sides[1:]))
    with pytest.raises(InputError, match="must give each of images"):
        read("cub200", official, "train")


def test_imagenet_r_without_a_split_gets_a_fixed_one(tmp_path):
    write_folders(tmp_path / "all", ["n01443537", "n01484850"], train=10)
    (tmp_path / "all" / "train").rename(tmp_path / "imagenet-r")
    reader = ImageReader()
    train, test = (READERS["imagenet-r"](tmp_path, split, reader) for split in ("train", "test"))
    assert [[*each.counts().values()] for each in (train, test)] == [[8, 8], [2, 2]]
    assert not torch.isin(test.keys, train.keys).any()
    assert_same(read("imagenet-r", tmp_path / "imagenet-r", "test"), test)
    assert "no paper's" in reader.notes()[0]
