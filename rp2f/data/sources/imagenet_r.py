"""ImageNet-R (Hendrycks et al., 2021)."""

from pathlib import Path

import numpy as np

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader
from rp2f.data.sources.download import unpacked

URL = "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar"
MD5 = "a61312130a589d0ca1a8fca1f2bd3337"


def read_imagenet_r(root: Path, split: str, reader: Reader) -> ImageSet:
    """Class folders under `train/` and `test/`, as the field passes its split around.

    The official folder has no split, so there a fixed fifth of each class is the test split.
    """
    if not ((root / "train").is_dir() or any(root.glob("n" + "[0-9]" * 8))):
        root = unpacked(root, URL, MD5, reader)
    if (root / "train").is_dir():
        return reader.read(reader.list_classes(root / split))
    reader.note(f"{root} has no train/ and test/, so its split is rp2f's own, and no paper's.")
    classes = {}
    for name, files in reader.list_classes(root).items():
        is_test = np.random.RandomState(0).permutation(len(files)) < round(len(files) / 5)
        classes[name] = np.array(sorted(files))[is_test == (split == "test")].tolist()
    return reader.read(classes)
