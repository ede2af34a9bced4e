import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from awkward_images import AWKWARD, COLOUR, GREY, RAMP, in_16_bits, turned
from rp2f.images import decoding
from rp2f.images.decoding import BrokenImage, NotAnImage
from rp2f.images.preprocessing import Preprocessing

AS_IT_IS = Preprocessing()


def decode(file, preprocessing):
    return decoding.decode(file, preprocessing).pixels


def assert_close(actual, expected, levels):
    assert (actual.dtype, actual.shape) == (np.uint8, expected.shape)
    assert np.abs(actual.astype(int) - expected).mean() <= levels


@pytest.mark.parametrize(
    ("kind", "mode", "levels"),
    [
        *[(kind, "RGB", 0) for kind in ("PNG", "BMP", "TIFF", "PPM", "JPEG2000")],
        *[(kind, "RGB", 3) for kind in ("JPEG", "WEBP", "GIF")],
        *[("PNG", "RGBA", 0), ("PNG", "P", 1), ("TIFF", "CMYK", 0), ("JPEG", "CMYK", 3)],
        *[("PNG", "L", 0), ("PNG", "LA", 0), ("JPEG", "L", 3)],
    ],
)
def test_every_kind_of_file_gives_the_picture_under_any_name(kind, mode, levels):
    expected = GREY if mode.startswith("L") else COLOUR
    image = Image.fromarray(expected).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save("鳥 1.Txt", kind)
    assert_close(decode("鳥 1.Txt", AS_IT_IS), expected, levels)


@pytest.mark.parametrize(
    ("name", "order"), [("a.png", "<"), ("a.tif", "<"), ("a.tif", ">"), ("a.pgm", "<")]
)
def test_16_bits_are_scaled_and_not_clipped(name, order):
    Image.fromarray((RAMP.astype(int) * 257).astype(f"{order}u2")).save(name)
    assert_close(decode(name, AS_IT_IS), GREY, 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
def test_exif_rotation_is_applied(name):
    turned(name, COLOUR)
    assert_close(decode(name, AS_IT_IS), COLOUR, 3)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I;16"])
def test_a_turned_tiff_is_not_scrambled(mode):
    grey = mode in ("L", "I;16")
    turned(
        "a.tif", RAMP.astype(np.uint16) * 257 if mode == "I;16" else RAMP if grey else COLOUR, mode
    )
    assert_close(decode("a.tif", AS_IT_IS), GREY if grey else COLOUR, 1)


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files_are_read_as_a_viewer_shows_them(name):
    AWKWARD[name](name, COLOUR)
    assert_close(
        decode(name, AS_IT_IS), COLOUR, 3 if name.endswith(("jpg", "heic", "avif")) else 0.5
    )


def test_a_damaged_profile_or_exif_block_is_ignored():
    Image.fromarray(COLOUR).save("a.png", icc_profile=b"nonsense", exif=b"Exif\0\0nonsense")
    assert_close(decode("a.png", AS_IT_IS), COLOUR, 0)


def test_no_bit_of_a_16_bit_colour_is_lost():
    in_16_bits("a.png", COLOUR, 10)
    assert_close(decode("a.png", Preprocessing(bits=10)), COLOUR, 0)


def test_what_is_transparent_is_white():
    Image.new("RGBA", (2, 2), (9, 200, 9, 0)).save("a.png")
    assert (decode("a.png", AS_IT_IS) == 255).all()


@pytest.mark.parametrize("size", [(400, 300), (90, 200), (5, 4)])
def test_any_size_is_cut_and_scaled_like_torchvisions_preset(size):
    Image.fromarray(COLOUR).resize(size).save("a.jpg", quality=95)
    preset = transforms.Compose([transforms.Resize(64), transforms.CenterCrop(56)])
    actual = decode("a.jpg", Preprocessing((56, 56), 56 / 64, "bilinear"))
    assert_close(actual, np.asarray(preset(Image.open("a.jpg"))), 2)


def test_a_broken_image_is_told_from_another_kind_of_file(monkeypatch):
    Image.fromarray(COLOUR).save("whole.png")
    Image.new("F", (2, 2)).save("float.tif")
    Path("cut.dat").write_bytes(Path("whole.png").read_bytes()[:70])
    for name in ("empty.JPG", "notes.txt"):
        Path(name).touch()
    for name in ("cut.dat", "empty.JPG", "float.tif", "gone.png"):
        with pytest.raises(BrokenImage, match=name):
            decode(name, AS_IT_IS)
    with pytest.raises(NotAnImage):
        decode("notes.txt", AS_IT_IS)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(BrokenImage, match="exceeds limit"):
        decode("whole.png", AS_IT_IS)


def test_16_bit_colours_in_separate_planes_are_refused_and_not_scrambled():
    Image.fromarray(COLOUR).save("a.tif")
    together, apart = (struct.pack("<HHIH", 284, 3, 1, planes) for planes in (1, 2))
    eights, sixteens = (np.full(3, bits, "<u2").tobytes() for bits in (8, 16))
    Path("a.tif").write_bytes(
        Path("a.tif").read_bytes().replace(eights, sixteens, 1).replace(together, apart, 1)
    )
    with pytest.raises(BrokenImage, match="separate planes"):
        decode("a.tif", AS_IT_IS)
