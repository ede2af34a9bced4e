"""Decoding an image file of any format and size into the pixels that a network takes."""

import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from rp2f.errors import InputError
from rp2f.images.bit_depth import peak_of, sixteen_bit_values, to_eight_bits
from rp2f.images.preprocessing import Preprocessing

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM"]
_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    *(".avif", ".bmp", ".gif", *_HEIC_SUFFIXES, ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".jxl", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_EXIF_TRANSPOSES = {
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
    peak: int | None  # the largest value of a 16-bit image, as `peak_of` gives it


def decode(source: str | Path | bytes, preprocessing: Preprocessing) -> Picture:
    """Decode a file's first frame. The format is detected from the content, not from the name."""
    name = "<bytes>" if isinstance(source, bytes) else str(source)
    try:
        # Given a path, Pillow memory-maps an uncompressed TIFF, and scrambles a rotated one.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = Image.open(file, formats=FORMATS)
            if preprocessing.size and image.format in ("JPEG", "MPO"):
                image.draft(None, (2 * max(preprocessing.size),) * 2)  # much faster for large ones
            return prepare(image, preprocessing, sixteen_bit_values(image, file))
    except UnidentifiedImageError as error:
        if name.lower().endswith(_HEIC_SUFFIXES) and "HEIF" not in FORMATS:
            advice = "HEIC photos need rp2f's `heic` extra: pip install pillow-heif"
            raise BrokenImage(f"Cannot read the image {name}. {advice}") from error
        kind = BrokenImage if name.lower().endswith(SUFFIXES) else NotAnImage
        raise kind(f"{name} is not an image in any of the formats {', '.join(FORMATS)}.") from error
    except Exception as error:  # on damaged data, Pillow's decoders raise almost anything
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise BrokenImage(f"Cannot read the image {name}: {cause}.") from error


def prepare(
    image: Image.Image, preprocessing: Preprocessing, values: np.ndarray | None = None
) -> Picture:
    """Return the image as a viewer shows it on white, cropped and scaled to the network's size.

    `values` are its 16-bit pixels, if `image` holds only their upper bytes.
    """
    image.load()
    transpose, profile = _exif_transpose(image), image.info.get("icc_profile")
    if image.mode.startswith("I;16"):
        values = np.asarray(image)
    if values is None and image.mode in ("I", "F"):
        raise InputError("its pixels are signed or have 32 bits, so their range is unknown")
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    peak = None
    if values is not None:
        peak = peak_of(values)
        image = Image.fromarray(to_eight_bits(values, peak, preprocessing.bits))
    image = _to_srgb(image, profile)
    if opacity:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), opacity)
    if transpose is not None:
        image = image.transpose(transpose)
    if preprocessing.size:
        image = _scaled(image, preprocessing.size[::-1], preprocessing)
    return Picture(np.asarray(image), peak)


def _scaled(image: Image.Image, size: tuple[int, int], how: Preprocessing) -> Image.Image:
    method, bleed = Image.Resampling[how.interpolation.upper()], (1 - how.crop) / 2
    uncropped = (round(size[0] / how.crop), round(size[1] / how.crop))
    if how.crop_mode == "squash":
        image = image.resize(uncropped, method)
    elif how.crop_mode == "border":
        image = ImageOps.pad(image, uncropped, method, how.border)
    return ImageOps.fit(image, size, method, bleed)


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Read only the orientation, as `ImageOps.exif_transpose` fails on any malformed tag."""
    try:
        return _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows the pixels whatever is wrong with the metadata
        return None


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        colours = image.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB"))
        with suppress(ImageCms.PyCMSError):  # viewers ignore a profile that is damaged or unfit
            source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(colours, source, target, outputMode="RGB") or image
    return image.convert("RGB")
