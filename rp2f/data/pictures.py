"""From an image file of any kind and size to the pixels that a network takes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rp2f.errors import InputError
from rp2f.networks.backbone import Preprocessing

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
SUFFIXES = (".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


class BrokenImage(InputError):
    """A file that is, or is named like, an image, and cannot be decoded."""


class NotAnImage(InputError):
    """A file that neither is an image nor is named like one."""


def decode(path: str | Path, preprocessing: Preprocessing) -> np.ndarray:
    """A file's first frame as uint8 [H, W, 3]. Its content decides its format, not its name."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if preprocessing.size:  # a large JPEG decodes several times faster at a reduced scale
                image.draft(None, (2 * max(preprocessing.size),) * 2)
            return prepare(image, preprocessing)
    except UnidentifiedImageError as error:
        named_like_one = str(path).lower().endswith(SUFFIXES)
        kind = BrokenImage if named_like_one else NotAnImage
        raise kind(f"{path} is not a JPEG, PNG, WebP, BMP, GIF or TIFF image.") from error
    except Exception as error:  # on damaged data, Pillow's decoders raise almost anything
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise BrokenImage(f"Cannot read the image {path}: {cause}.") from error


def prepare(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """The picture as a viewer shows it on white, cut and scaled to the network's size."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.mode in ("I", "F"):
        raise InputError("its pixels are signed or have 32 bits, so their range is unknown")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if preprocessing.size:
        method = Image.Resampling[preprocessing.interpolation.upper()]
        bleed = (1 - preprocessing.crop) / 2
        image = ImageOps.fit(image, preprocessing.size[::-1], method, bleed)
    return np.asarray(image)
