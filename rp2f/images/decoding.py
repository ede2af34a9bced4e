"""From an image file of any kind and size to the pixels that a network takes."""

import io
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from rp2f.errors import InputError
from rp2f.images.bit_depth import eight_bits, peak_of, sixteen_bit_values
from rp2f.images.preprocessing import Preprocessing

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM"]
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    *(".avif", ".bmp", ".gif", *_HEIC_SUFFIXES, ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".jxl", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

with suppress(ImportError):  # it is an extra, because of its licence
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write long histories


class BrokenImage(InputError):
    """A file that is, or is named like, an image, and cannot be decoded."""


class NotAnImage(InputError):
    """A file that neither is an image nor is named like one."""


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [H, W, 3]
    peak: int | None  # its `peak_of`, if it had 16 bits


def decode(source: str | Path | bytes, preprocessing: Preprocessing) -> Picture:
    """A file's first frame. Its content decides its format, not its name."""
    name = "<bytes>" if isinstance(source, bytes) else str(source)
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is turned.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            return _decoded(file, preprocessing)
    except UnidentifiedImageError as error:
        if name.lower().endswith(_HEIC_SUFFIXES) and "HEIF" not in FORMATS:
            advice = "HEIC photos need rp2f's `heic` extra: pip install pillow-heif"
            raise BrokenImage(f"Cannot read the image {name}. {advice}") from error
        kind = BrokenImage if name.lower().endswith(SUFFIXES) else NotAnImage
        raise kind(f"{name} is not an image in any of the formats {', '.join(FORMATS)}.") from error
    except Exception as error:  # on damaged data, Pillow's decoders raise almost anything
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise BrokenImage(f"Cannot read the image {name}: {cause}.") from error


def _decoded(file: BinaryIO, preprocessing: Preprocessing) -> Picture:
    image = Image.open(file, formats=FORMATS)
    if preprocessing.size and image.format in ("JPEG", "MPO"):
        image.draft(None, (2 * max(preprocessing.size),) * 2)  # several times faster, if large
    return prepare(image, preprocessing, sixteen_bit_values(image, file))


def prepare(
    image: Image.Image, preprocessing: Preprocessing, values: np.ndarray | None = None
) -> Picture:
    """The picture as a viewer shows it on white, cut and scaled to the network's size.

    `values` are its 16-bit pixels, where `image` has only their upper halves.
    """
    image.load()
    turn, profile = _turn(image), image.info.get("icc_profile")
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
    if values is None and image.mode in ("I", "F"):
        raise InputError("its pixels are signed or have 32 bits, so their range is unknown")
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    peak = None
    if values is not None:
        peak = peak_of(values)
        image = Image.fromarray(eight_bits(values, peak, preprocessing.bits))
    image = _srgb(image, profile)
    if opacity:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), opacity)
    if turn is not None:
        image = image.transpose(turn)
    if preprocessing.size:
        image = _scaled(image, preprocessing.size[::-1], preprocessing)
    return Picture(np.asarray(image), peak)


def _scaled(image: Image.Image, size: tuple[int, int], how: Preprocessing) -> Image.Image:
    method, bleed = Image.Resampling[how.interpolation.upper()], (1 - how.crop) / 2
    if how.crop_mode == "center":
        return ImageOps.fit(image, size, method, bleed)
    outer = (round(size[0] / how.crop), round(size[1] / how.crop))
    if how.crop_mode == "squash":
        image = image.resize(outer, method)
    else:
        image = ImageOps.pad(image, outer, method, how.border)
    return ImageOps.fit(image, size, method, bleed)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows the pixels whatever is wrong with the metadata
        return None


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        colours = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
        with suppress(ImageCms.PyCMSError):  # viewers ignore a profile that is damaged or unfit
            source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(colours, source, target, outputMode="RGB") or image
    return image.convert("RGB")
