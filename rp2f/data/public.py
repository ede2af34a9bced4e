"""The public data sets. Each reader takes a root folder, "train" or "test", and an image reader."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchvision.datasets import CIFAR10, CIFAR100

from rp2f.data.download import fetch, unpacked
from rp2f.errors import InputError
from rp2f.images.layout import list_classes
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader


def read_cifar(official: type[CIFAR10], root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Read class folders under `train/` and `test/`, or else torchvision's download."""
    if (root / "train").is_dir() or (root / "test").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    if root.name == official.base_folder:
        root = root.parent
    unpacked = root / official.base_folder
    if not unpacked.exists():
        if not reader.may_download:
            raise InputError(f"{unpacked} does not exist.")
        alternative = "a folder with train/<class>/ and test/<class>/"
        fetch(official.url, official.tgz_md5, unpacked, alternative)
    try:
        data = official(root, train=split == "train")
    except RuntimeError as error:
        raise InputError(f"{unpacked} is damaged or incomplete. Delete it and retry.") from error
    images, labels = torch.from_numpy(data.data), torch.tensor(data.targets)
    return reader.adapt(ImageSet.of(images, labels, list(data.classes)))


TINY_IMAGENET_URL = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
TINY_IMAGENET_MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
TINY_IMAGENET_FOLDER = "tiny-imagenet-200"


def read_tiny_imagenet(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """`root` is the unpacked folder or its parent. Classes are WordNet ids, in sorted order.

    The official test images have no labels, so `val/` is the test split, as in the literature.
    """
    if (root / TINY_IMAGENET_FOLDER).is_dir() or not (
        (root / "train").is_dir() or (root / "val").is_dir()
    ):
        root = root / TINY_IMAGENET_FOLDER
    if not root.exists() and reader.may_download:
        fetch(
            TINY_IMAGENET_URL,
            TINY_IMAGENET_MD5,
            root,
            f"the unpacked {TINY_IMAGENET_FOLDER} folder",
        )
    if split == "train":
        listed = list_classes(root / "train", reader.warn)
        files = {c: [f for f in listed[c] if not f.endswith("_boxes.txt")] for c in listed}
    else:
        files = _list_annotated(root / "val")
    return reader.read(files)


def _list_annotated(folder: Path) -> dict[str, list[str]]:
    annotations = folder / "val_annotations.txt"
    try:
        lines = annotations.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {annotations} as UTF-8 text: {error}") from error
    classes = defaultdict(list)
    for number, line in enumerate(lines, start=1):
        match line.split():
            case []:
                continue
            case [file, name, *_] if (folder / "images" / file).is_file():
                classes[name].append(str(folder / "images" / file))
            case _:
                raise InputError(
                    f"{annotations}, line {number}: expected the name of a file in "
                    f"{folder / 'images'}, a tab and a class, but found {line[:60]!r}."
                )
    if not classes:
        raise InputError(f"{annotations} lists no images.")
    return {name: sorted(files) for name, files in classes.items()}


IMAGENET_R_URL = "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"
IMAGENET_R_MD5 = "a61312130a589d0ca1a8fca1f2bd3337"


def read_imagenet_r(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Class folders under `train/` and `test/`, as the field passes its split around.

    The official folder has no split, so there a fixed fifth of each class is the test split.
    """
    if not ((root / "train").is_dir() or any(root.glob("n" + "[0-9]" * 8))):
        root = unpacked(root, IMAGENET_R_URL, IMAGENET_R_MD5, reader)
    if (root / "train").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    reader.note(f"{root} has no train/ and test/, so its split is rp2f's own, and no paper's.")
    classes = {}
    for name, files in list_classes(root, reader.warn).items():
        is_test = np.random.RandomState(0).permutation(len(files)) < round(len(files) / 5)
        classes[name] = np.array(sorted(files))[is_test == (split == "test")].tolist()
    return reader.read(classes)


CUB200_URL = "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz"
CUB200_MD5 = "97eceeb196236b17998738112f37df78"


def read_cub200(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """Class folders under `train/` and `test/`, or else the official folder with its split."""
    if (root / "train").is_dir():
        return reader.read(list_classes(root / split, reader.warn))
    root = (
        root if (root / "images.txt").exists() else unpacked(root, CUB200_URL, CUB200_MD5, reader)
    )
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


_TEST_SHARE = 0.2


def read_digits(root: Path, split: str, reader: ImageReader) -> ImageSet:
    """8x8 grey images as RGB. A fixed fifth of each class is the test split; `root` is unused."""
    from sklearn.datasets import load_digits  # slow to import, and no other data set needs it

    digits = load_digits()
    grey = (torch.from_numpy(digits.images) * (255 / 16)).round().to(torch.uint8)
    everything = ImageSet.of(
        source=grey[..., None].repeat(1, 1, 1, 3),
        labels=torch.from_numpy(digits.target).long(),
        classes=[str(name) for name in digits.target_names],
    )
    train, test = everything.split_by_position(_TEST_SHARE)
    return reader.adapt(train if split == "train" else test)


OFFICIAL_TEST_IMAGES = dict.fromkeys(("cifar10", "cifar100", "tiny-imagenet"), 10_000)
OFFICIAL_TEST_IMAGES |= {"imagenet-r": 6000, "cub200": 5794}

READERS: dict[str, Callable[[Path, str, ImageReader], ImageSet]] = {
    "cifar10": partial(read_cifar, CIFAR10),
    "cifar100": partial(read_cifar, CIFAR100),
    "tiny-imagenet": read_tiny_imagenet,
    "imagenet-r": read_imagenet_r,
    "cub200": read_cub200,
    "digits": read_digits,
}


def is_official(dataset: str, test_images: ImageSet) -> bool:
    """The same readers also take parts of those sets, and other classes in their layout."""
    return len(test_images) == OFFICIAL_TEST_IMAGES.get(dataset)
