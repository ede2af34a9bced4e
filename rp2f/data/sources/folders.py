"""Image files in one folder for each class."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from tqdm import tqdm

from rp2f.data.images import ImageSet
from rp2f.errors import InputError

MAX_BYTES = 8 * 2**30
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}


def list_classes(folder: Path) -> dict[str, list[Path]]:
    """The image files under each class folder, sub-folders included."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} is missing.")
    classes = {
        # macOS and Linux spell accented names differently.
        unicodedata.normalize("NFC", entry.name): _list_images(entry)
        for entry in _visible(folder)
        if entry.is_dir()
    }
    if not classes:
        raise InputError(f"{folder} has no class folders.")
    for name, files in classes.items():
        if not files:
            raise InputError(f"The class folder {folder / name} has no images.")
    return classes


def read_classes(files: Mapping[str, Sequence[Path]]) -> ImageSet:
    """Decode each class's files, which must all have one size. Classes are labelled by name."""
    classes = sorted(files)
    paths = [path for name in classes for path in files[name]]
    labels = [label for label, name in enumerate(classes) for _ in files[name]]
    first = _decode(paths[0])
    if len(paths) * first.nbytes > MAX_BYTES:
        raise InputError(
            f"{len(paths):,} images the size of {paths[0]} ({_size(first)}) exceed the limit of "
            f"{MAX_BYTES // 2**30} GiB for a split."
        )
    images = np.empty((len(paths), *first.shape), dtype=np.uint8)
    with tqdm(paths, desc="Reading", unit=" images", leave=False, disable=None) as progress:
        for index, path in enumerate(progress):
            image = _decode(path)
            if image.shape != first.shape:
                raise InputError(
                    f"{path} is {_size(image)} but {paths[0]} is {_size(first)}: "
                    "all images must have one size."
                )
            images[index] = image
    return ImageSet(torch.from_numpy(images), torch.tensor(labels), classes)


def _visible(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS
    )


def _list_images(folder: Path) -> list[Path]:
    found = []
    for entry in _visible(folder):
        if entry.is_dir():
            found += _list_images(entry)
        elif entry.suffix.lower() in _SUFFIXES:
            found.append(entry)
    return found


def _decode(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
                raise ValueError("it has more than 8 bits a channel")
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def _size(image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"
