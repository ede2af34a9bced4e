"""Images as a Python program holds them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from PIL import Image, ImageFile
from torch import Tensor

from rp2f.errors import InputError
from rp2f.images.decoding import FORMATS, Picture, decode, prepare
from rp2f.images.preprocessing import Preprocessing

ImageInput = str | os.PathLike | bytes | Image.Image | np.ndarray | Tensor
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class InMemory:
    """An image that is not given by its path, with a name for messages."""

    name: str
    get: Callable[[], ImageInput]

    def __str__(self) -> str:
        return self.name


ImageItem = str | InMemory


def each_image(images: ImageInput | Iterable[ImageInput]) -> Iterable[ImageInput]:
    """An array of four dimensions is a batch."""
    if isinstance(images, np.ndarray | Tensor):
        return images if images.ndim in (1, 4) else [images]
    return (
        [images] if isinstance(images, ImageInput) or not isinstance(images, Iterable) else images
    )


def file_of(image: ImageInput) -> str | bytes | None:
    """Its path or content, if it is a file, or a Pillow image that is still as its file has it."""
    if isinstance(image, str | os.PathLike | bytes):
        return image if isinstance(image, bytes) else str(os.fspath(image))
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp):
        return None
    if image.fp.closed or image.tell() or image.format not in (*FORMATS, "MPO"):
        return None
    # Its name may lead to another file by now, so this reads the one that Pillow has open.
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read()
    image.fp.seek(position)
    return content


def snapshot(image: ImageInput) -> ImageInput:
    """Return an image as it is now, safe from a program that goes on to reuse its buffer."""
    if (file := file_of(image)) is not None:
        return file
    if isinstance(image, Tensor):
        return image.detach().clone()
    return image.copy() if isinstance(image, np.ndarray) or _is_loaded(image) else image


def _is_loaded(image: object) -> TypeGuard[Image.Image]:
    return isinstance(image, Image.Image) and not _was_closed_unread(image)


def _was_closed_unread(image: Image.Image) -> bool:
    return isinstance(image, ImageFile.ImageFile) and bool(image.tile) and not image.fp


def picture_of(image: ImageInput, preprocessing: Preprocessing) -> Picture:
    if (file := file_of(image)) is not None:
        return decode(file, preprocessing)
    if isinstance(image, np.ndarray | Tensor):
        return _from_array(image, preprocessing)
    if not isinstance(image, Image.Image):
        raise InputError(
            f"An image is a path, bytes, a Pillow image or an array, not {type(image).__name__}."
        )
    if _was_closed_unread(image):
        raise InputError(
            "A Pillow image was closed before it was read. Call its `load` first, or give its path."
        )
    try:
        return prepare(image, preprocessing)
    except (InputError, OSError, ValueError) as error:
        raise InputError(f"Cannot read a Pillow image: {error}.") from error


def _from_array(given: np.ndarray | Tensor, preprocessing: Preprocessing) -> Picture:
    """NumPy's arrays have their channels last, and torch's first."""
    array = given.numpy(force=True) if isinstance(given, Tensor) else given
    if isinstance(given, Tensor) and array.ndim == 3 and len(array) in _CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS))):
        raise InputError(
            f"An array of shape {array.shape} is no image: that is [height, width], or [height, "
            "width, channels] with 1, 3 or 4 of them."
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise InputError(
            f"The range of this {array.dtype} array is unknown. Give uint8 or uint16 values, or "
            "floats from 0 to 1."
        )
    if array.itemsize == 1:
        return picture_of(Image.fromarray(array), preprocessing)
    upper = Image.fromarray((array >> 8).astype(np.uint8))
    try:
        return prepare(upper, preprocessing, array[..., :3] if array.ndim == 3 else array)
    except InputError as error:
        raise InputError(f"Cannot read an array: {error}.") from error
