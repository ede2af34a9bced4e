"""One reader for each public data set: (root folder, "train" or "test", reader) -> images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torchvision.datasets import CIFAR10, CIFAR100

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources.cifar import read_cifar
from rp2f.data.sources.cub200 import read_cub200
from rp2f.data.sources.digits import read_digits
from rp2f.data.sources.imagenet_r import read_imagenet_r
from rp2f.data.sources.tiny_imagenet import read_tiny_imagenet

OFFICIAL_TEST_IMAGES = dict.fromkeys(("cifar10", "cifar100", "tiny-imagenet"), 10_000)
OFFICIAL_TEST_IMAGES |= {"imagenet-r": 6000, "cub200": 5794}

READERS: dict[str, Callable[[Path, str, Reader], ImageSet]] = {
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
