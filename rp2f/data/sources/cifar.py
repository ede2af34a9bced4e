"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009)."""

from pathlib import Path

import torch
from torchvision.datasets import CIFAR10

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources.download import fetch
from rp2f.errors import InputError


def read_cifar(official: type[CIFAR10], root: Path, split: str, reader: Reader) -> ImageSet:
    """Read class folders under `train/` and `test/`, or else torchvision's download."""
    if (root / "train").is_dir() or (root / "test").is_dir():
        return reader.read(reader.list_classes(root / split))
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
