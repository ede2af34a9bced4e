"""Decoding the images that a Python program passes: paths, bytes, Pillow images and arrays."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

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
Files = Mapping[str, Sequence[ImageItem]]  # the unopened images of each label


def each_image(images: ImageInput | Iterable[ImageInput]) -> Iterable[ImageInput]:
    """Iterate over one image or many. An array of four dimensions is a batch."""
    if isinstance(images, np.ndarray | Tensor):
        return images if images.ndim in (1, 4) else [images]
    if isinstance(images, ImageInput) or not isinstance(images, Iterable):
        return [images]
    return images


def file_of(image: ImageInput) -> str | bytes | None:
    """Return the path or content of an image's file, or None for arrays and loaded images."""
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
    """Copy an image, because the program that gave it may go on to reuse its buffer."""
    if (file := file_of(image)) is not None:
        return file
    if isinstance(image, Tensor):
        return image.detach().clone()
    if isinstance(image, np.ndarray | Image.Image) and not _was_closed_unread(image):
        return image.copy()
    return image


def _was_closed_unread(image: object) -> bool:
    return isinstance(image, ImageFile.ImageFile) and bool(image.tile) and not image.fp


def decode_input(image: ImageInput, preprocessing: Preprocessing) -> Picture:
    """Decode and preprocess an image of any supported type."""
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
    """Preprocess a NumPy array with its channels last, or a tensor with its channels first."""
    array = given.numpy(force=True) if isinstance(given, Tensor) else given
    if isinstance(given, Tensor) and array.ndim == 3 and len(array) in _CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS))):
        raise InputError(
            f"An array of shape {array.shape} is no image. Give [height, width], or [height, "
            "width, channels] with 1, 3 or 4 channels."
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
        return decode_input(Image.fromarray(array), preprocessing)
    upper = Image.fromarray((array >> 8).astype(np.uint8))
    try:
        return prepare(upper, preprocessing, array[..., :3] if array.ndim == 3 else array)
    except InputError as error:
        raise InputError(f"Cannot read an array: {error}.") from error
