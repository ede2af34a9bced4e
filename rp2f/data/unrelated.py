"""Unlabelled images that belong to no task, on which MUC's side classifiers learn to disagree."""

import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torchvision.datasets import SVHN

from rp2f.data.download import fetch
from rp2f.errors import InputError, counted
from rp2f.images.folders import files_under, subfolders
from rp2f.images.names import class_name, split_name
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader

_SVHN_URL, _SVHN_FILE, _SVHN_MD5 = SVHN.split_list["train"]
_PATCH = 32
DOWNLOADS = Path("data")  # where SVHN goes, unless the run has a public data set's root


def unrelated_source(source: str) -> str:
    """Resolve `data.unrelated` to an absolute folder or, failing that, `svhn` or `photos`."""
    folder = Path(source).expanduser()
    is_name = source.lower() in ("svhn", "photos") and not folder.is_dir()
    return source.lower() if is_name else str(folder.absolute())


def needs_download(source: str | None, downloads: Path) -> bool:
    return source == "svhn" and not (downloads / _SVHN_FILE).exists()


def read_unrelated(source: str, downloads: Path, reader: ImageReader) -> ImageSet:
    """Read the images of a source that `unrelated_source` has resolved, at the reader's size."""
    if source == "photos":
        return reader.adapt(_unlabelled(_patches()))
    folder = downloads if source == "svhn" else Path(source)
    if source == "svhn":
        alternative = "point --data.unrelated at any folder of images"
        fetch(_SVHN_URL, _SVHN_MD5, folder / _SVHN_FILE, reader.may_download, alternative)
    if (folder / _SVHN_FILE).is_file():
        try:
            pixels = SVHN(folder, "train").data  # Netzer et al. (2011)
        except RuntimeError as error:
            raise InputError(f"{folder / _SVHN_FILE} is damaged. Delete it and retry.") from error
        return reader.adapt(_unlabelled(pixels.transpose(0, 2, 3, 1)))
    subfolders(folder)  # which refuses a path that is not a folder
    if not (images := reader.read({"": list(files_under(folder))})):
        raise InputError(f"{folder} holds no images.")
    return images


def require_separate(source: str, root: Path, classes: Collection[str]) -> None:
    """Refuse a folder that holds the tasks' own images, which would be replayed or leaked."""
    folder, root = Path(source).resolve(), root.resolve()
    if not Path(source).is_absolute() or (folder / _SVHN_FILE).is_file():
        return
    below = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    in_tasks = below and (class_name(below[0]) in classes or split_name(below[0]))
    if root.is_relative_to(folder) or in_tasks:
        raise InputError(f"{source} holds images of the tasks themselves. Choose another folder.")


def sample_checksum(images: ImageSet) -> str:
    """Return a text that identifies a set of images by their number and a sample of them."""
    sample = images[torch.arange(0, len(images), max(1, len(images) // 64))]
    return f"{counted(len(images), 'image')}, {zlib.crc32(sample.numpy().tobytes()):08x}"


def _patches() -> np.ndarray:
    """Cut the two photographs that scikit-learn bundles into squares."""
    from sklearn.datasets import load_sample_images  # slow to import

    return np.array(
        [
            photo[top : top + _PATCH, left : left + _PATCH]
            for photo in load_sample_images().images
            for top in range(0, photo.shape[0] - _PATCH + 1, _PATCH)
            for left in range(0, photo.shape[1] - _PATCH + 1, _PATCH)
        ]
    )


def _unlabelled(pixels: np.ndarray) -> ImageSet:
    images = torch.from_numpy(np.ascontiguousarray(pixels))
    return ImageSet.of(images, torch.zeros(len(images), dtype=torch.long), [""])
