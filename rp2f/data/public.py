"""The public data sets. Each reader takes a root folder, "train" or "test", and an image reader."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.datasets import CIFAR10, CIFAR100

from rp2f.data.download import fetch
from rp2f.errors import InputError
from rp2f.images.layout import list_classes
from rp2f.index.digests import DigestSet
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader

TINY_IMAGENET_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
TINY_IMAGENET_FOLDER = "tiny-imagenet-200"
IMAGENET_R_URL = "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"
IMAGENET_R_MD5 = "a61312130a589d0ca1a8fca1f2bd3337"
CUB200_URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
CUB200_MD5 = "97eceeb196236b17998738112f37df78"
OFFICIAL_TEST_IMAGES = dict.fromkeys(("cifar10", "cifar100", "tiny-imagenet"), 10_000)
OFFICIAL_TEST_IMAGES |= {"imagenet-r": 6000, "cub200": 5794}


def read_cifar(official: type[CIFAR10], root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read class folders under `train/` and `test/`, or else torchvision's download."""
    if (root / "train").is_dir() or (root / "test").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    unpacked = root if root.name == official.base_folder else root / official.base_folder
    alternative = "point --data.root at a folder with train/<class>/ and test/<class>/"
    fetch(official.url, official.tgz_md5, unpacked, reader.may_download, alternative)
    try:
        data = official(unpacked.parent, train=split == "train")
    except RuntimeError as error:
        raise InputError(f"{unpacked} is damaged or incomplete. Delete it and retry.") from error
    images, labels = torch.from_numpy(data.data), torch.tensor(data.targets)
    return reader.adapt(ImageSet.of(images, labels, list(data.classes)))


def read_tiny_imagenet(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read the unpacked folder, which is `root` or in it. Classes are sorted WordNet ids.

    The official test images have no labels, so `val/` is the test split, as in the literature.
    """
    inner = root / TINY_IMAGENET_FOLDER
    if inner.is_dir() or not ((root / "train").is_dir() or (root / "val").is_dir()):
        root = fetch(TINY_IMAGENET_URL, TINY_IMAGENET_MD5, inner, reader.may_download)
    if split == "test":
        return reader.read(_list_annotated(root / "val"))
    listed = list_classes(root / "train", reader.warn)
    return reader.read({c: [f for f in listed[c] if not f.endswith("_boxes.txt")] for c in listed})


def _list_annotated(folder: Path) -> dict[str, list[str]]:
    annotations = folder / "val_annotations.txt"
    try:
        lines = annotations.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {annotations} as UTF-8 text: {error}") from error
    classes = defaultdict(list)
    for number, line in enumerate(lines, start=1):
        if not (words := line.split()):
            continue
        if len(words) < 2 or not (file := folder / "images" / words[0]).is_file():
            raise InputError(
                f"{annotations}, line {number}: expected the name of a file in "
                f"{folder / 'images'}, a tab and a class, but found {line[:60]!r}."
            )
        classes[words[1]].append(str(file))
    if not classes:
        raise InputError(f"{annotations} lists no images.")
    return {name: sorted(files) for name, files in classes.items()}


def read_imagenet_r(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read class folders under `train/` and `test/`, the form in which papers share their split.

    The official folder has no split, so there a fixed fifth of each class is the test split.
    """
    if not ((root / "train").is_dir() or any(root.glob("n" + "[0-9]" * 8))):
        root = fetch(IMAGENET_R_URL, IMAGENET_R_MD5, root / "imagenet-r", reader.may_download)
    if (root / "train").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    reader.note(f"{root} has no train/ and test/, so its split is rp2f's own, and no paper's.")
    classes = {}
    for name, files in list_classes(root, reader.warn).items():
        is_test = np.random.RandomState(0).permutation(len(files)) < round(len(files) / 5)
        classes[name] = np.array(sorted(files))[is_test == (split == "test")].tolist()
    return reader.read(classes)


def read_cub200(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read class folders under `train/` and `test/`, or else the official folder with its split."""
    if (root / "train").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    if not (root / "images.txt").exists():
        root = fetch(CUB200_URL, CUB200_MD5, root / "CUB_200_2011", reader.may_download)
    names, is_train = (_by_number(root / name) for name in ("images.txt", "train_test_split.txt"))
    if names.keys() != is_train.keys() or {*is_train.values()} != {"0", "1"}:
        raise InputError(f"{root}/train_test_split.txt must give each of images.txt a 0 or a 1.")
    classes = defaultdict(list)
    for number, name in names.items():
        if (is_train[number] == "1") == (split == "train"):
            classes[name.partition("/")[0]].append(str(root / "images" / name))
    return reader.read(classes)


def _by_number(file: Path) -> dict[str, str]:
    try:
        lines = filter(None, map(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
        return dict(line.split(maxsplit=1) for line in lines)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as UTF-8 lines of a number and a value.") from error


def read_digits(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read scikit-learn's 8x8 digits as RGB. A fixed fifth of each class is the test split."""
    from sklearn.datasets import load_digits  # slow to import, and no other data set needs it

    digits = load_digits()
    grey = (torch.from_numpy(digits.images) * (255 / 16)).round().to(torch.uint8)
    labels, classes = torch.from_numpy(digits.target).long(), [*map(str, digits.target_names)]
    everything = ImageSet.of(grey[..., None].repeat(1, 1, 1, 3), labels, classes)
    train, test = everything.split_by_position(0.2)
    return reader.adapt(train if split == "train" else test)


READERS: dict[str, Callable[[Path, str, ImageReader], ImageSet]] = {
    "cifar10": partial(read_cifar, CIFAR10),
    "cifar100": partial(read_cifar, CIFAR100),
    "tiny-imagenet": read_tiny_imagenet,
    "imagenet-r": read_imagenet_r,
    "cub200": read_cub200,
    "digits": read_digits,
}


def read_test_split(dataset: str, root: Path, reader: ImageReader) -> ImageSet:
    """Read a public data set's test images.

    An official test set is scored whole, as in the literature, though CIFAR-100's has copies of
    training images. A folder of another size loses its duplicates and the images that were seen.
    """
    seen, reader.seen = reader.seen, DigestSet()
    try:
        images = READERS[dataset](root, "test", reader).with_digests()
    finally:
        reader.seen = seen
    return images if len(images) == OFFICIAL_TEST_IMAGES.get(dataset) else reader.unseen(images)
