"""One drawing, saved as cameras, phones and editors save photos."""

import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from pillow_heif import from_pillow

RAMP = np.add.outer(np.arange(24) * 6, np.arange(32) * 3).astype(np.uint8)
GREY = np.stack([RAMP] * 3, axis=2)
COLOUR = np.stack([RAMP, 255 - RAMP, RAMP // 2], axis=2)


def turned(file, pixels, mode="RGB"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a viewer turns it clockwise
    image = Image.fromarray(np.rot90(pixels)).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(file, exif=exif)


def with_other_primaries(file, pixels):
    """Its profile says that the first channel is blue, and the third red."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    Image.fromarray(pixels[..., ::-1]).save(file, icc_profile=profile)


def with_odd_exif(file, pixels):
    """It is turned, and its resolution is text."""
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(np.rot90(pixels)).save(file, exif=exif, quality=95)


def with_long_metadata(file, pixels):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", " " * 2**21, zip=True)
    Image.fromarray(pixels).save(file, pnginfo=notes)


def from_a_phone(file, pixels):
    from_pillow(Image.fromarray(pixels)).save(file, quality=95)


def half_transparent(file, pixels):
    opacity = np.full_like(pixels[..., :1], 255)
    opacity[:, ::2] = 0
    Image.fromarray(np.concatenate([pixels, opacity], axis=2)).save(file)


def in_16_bits(file, pixels, bits):
    """Grey in any format, or colour as a PNG, which Pillow cannot write."""
    values = (pixels / 255 * (2**bits - 1)).round().astype(np.uint16)
    if values.ndim == 2:
        return Image.fromarray(values).save(file)

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + zlib.crc32(content).to_bytes(4)

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND"))
    return Path(file).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


AWKWARD = {
    "turned.tif": turned,
    "profile.png": with_other_primaries,
    "odd-exif.jpg": with_odd_exif,
    "long-metadata.png": with_long_metadata,
    "phone.heic": from_a_phone,
    "browser.avif": lambda file, pixels: Image.fromarray(pixels).save(file, quality=95),
}
