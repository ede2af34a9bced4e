"""16-bit pixels, of which a camera often fills only the lower 10, 12 or 14 bits."""

import re
import sys
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from rp2f.errors import InputError
from rp2f.networks.backbone import BIT_DEPTHS

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def bits_for(peak: int) -> int:
    """The narrowest usual range that holds a value."""
    return next(bits for bits in BIT_DEPTHS if peak < 2**bits)


def eight_bits(values: np.ndarray, bits: int | None) -> np.ndarray:
    """Scale from a range of `bits`. A picture that needs all 16 is from no such camera."""
    needed = bits_for(peak := int(values.max()))
    if bits is None or needed == 16:
        bits = 16
    if needed > bits:
        raise InputError(
            f"it has values up to {peak:,}, beyond the {bits} bits that the model reads. "
            f"A model that is fitted with --data.bit_depth {needed} takes it"
        )
    return (values * (255 / (2**bits - 1))).round().astype(np.uint8)


def sixteen_bit_values(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """The pixels of a newly opened 16-bit file that Pillow has no 16-bit mode for.

    Of a colour it keeps the upper byte. Told the other byte order, it gives the lower one.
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
        layout = found[1] + _OTHER_ORDER[found[2]]
        swapped.append(tile._replace(args=(layout, *rest) if rest else layout))
    if not swapped:
        return None
    upper = np.asarray(image).astype(np.uint16)
    lower = Image.open(file, formats=[str(image.format)])
    lower.tile = swapped
    return (upper << 8 | np.asarray(lower))[..., :3]
