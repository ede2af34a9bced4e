"""16-bit pixels, of which a camera often fills only the lower 10, 12 or 14 bits."""

import re
import sys
from collections.abc import Sequence
from statistics import median_high
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from rp2f.errors import InputError
from rp2f.images.preprocessing import BIT_DEPTHS

_HOT_PIXELS, _HOT_SHARE = 3, 1e-4  # a sensor may have this many, or this share if that is more
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def _bits_needed(peak: int) -> int:
    """Return the smallest usual bit depth that can hold a value."""
    return next(bits for bits in BIT_DEPTHS if peak < 2**bits)


def peak_of(values: np.ndarray) -> int:
    """Return an image's largest value, ignoring the few brightest pixels, which may be hot."""
    brightest = (values if values.ndim == 2 else np.maximum.reduce([*values.T])).ravel(order="K")
    hot = min(max(_HOT_PIXELS, int(_HOT_SHARE * brightest.size)), brightest.size // 16)
    return int(np.partition(brightest, -1 - hot)[-1 - hot])


def common_bits(peaks: Sequence[int]) -> int:
    """Return the bit depth of the training images, given the peak value of each."""
    bits, usual = _bits_needed(max(peaks)), _bits_needed(median_high(peaks))
    if bits == 16 and usual <= 12:
        raise InputError(
            f"Most 16-bit training images fill at most {usual} bits, and some need all 16. If the "
            f"former are from a camera of {usual} bits, pass --data.bit_depth {usual}. If they are "
            "only dark, pass --data.bit_depth 16."
        )
    return bits


def to_eight_bits(values: np.ndarray, peak: int, bits: int | None) -> np.ndarray:
    """Scale values of `bits` bits to uint8. An image that needs all 16 is scaled from 16."""
    if (needed := _bits_needed(peak)) == 16:
        bits = 16
    if bits is None:
        raise InputError(
            f"it fills only {needed} of its 16 bits, and the model has no bit depth, as it learnt "
            "8-bit images alone. Save it with 8 bits, or give `fit` or `learn` a --data.bit_depth"
        )
    if needed > bits:
        raise InputError(
            f"it has values up to {peak:,}, beyond the {bits} bits that the model reads. "
            f"To read it, fit a model with --data.bit_depth {needed}"
        )
    return (values * (255 / (2**bits - 1))).clip(max=255).round().astype(np.uint8)


def sixteen_bit_values(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """Return the pixels of a newly opened 16-bit file for which Pillow has no 16-bit mode.

    Pillow keeps only the upper byte of each colour. Decoding the file again with the byte order
    swapped gives the lower byte. The result is None for all other files.
    """
    if image.format == "PPM" and image.mode == "I":
        return np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if tags.get(PLANAR_CONFIGURATION) == 2 and tags.get(BITSPERSAMPLE, ())[1:2] == (16,):
        raise InputError("Pillow misreads 16-bit colours in separate planes. Save them interleaved")
    swapped = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else [tile.args]
        if not (found := re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(layout))):
            return None
        layout = found[1] + _OTHER_BYTE_ORDER[found[2]]
        swapped.append(tile._replace(args=(layout, *rest) if rest else layout))
    if not swapped:
        return None
    upper = np.asarray(image).astype(np.uint16)
    lower = Image.open(file, formats=[str(image.format)])
    lower.tile = swapped
    return (upper << 8 | np.asarray(lower))[..., :3]
