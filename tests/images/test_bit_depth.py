"""A camera's 10, 12 or 14 bits inside 16-bit files."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rp2f as package
from awkward_images import in_16_bits
from harness import CLASSES, checkpoint_of, folder_fit, predicted, refused, succeed
from rp2f.config.options import DataOptions
from rp2f.data.module import TaskDataModule


def rewritten(images, root, mode, bits):
    for file in images.glob(f"*/[{CLASSES[0][0]}{CLASSES[1][0]}]*/*.png"):
        (copy := root / file.relative_to(images)).parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(file).convert(mode)
        in_16_bits(copy, np.asarray(image), bits) if bits else image.save(copy)
    return root


def read(root, **options):
    data = TaskDataModule(DataOptions("folders", str(root), tasks=1, **options))
    data.use_preprocessing(data.preprocessing)
    data.read_for_training()
    return data


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_the_training_photos_settle_the_range(images, mode, bits):
    deep = read(rewritten(images, Path("deep"), mode, bits))
    plain = read(rewritten(images, Path("plain"), mode, None))
    assert torch.equal(deep.train.images, plain.train.images)
    assert torch.equal(deep.scored_set(0).images, plain.scored_set(0).images)
    assert f"a range of {bits} bits" in deep.reader.notes()[0]


def test_the_model_keeps_it_for_photos_that_are_dark_or_from_another_camera(images):
    outcome = succeed(*folder_fit(rewritten(images, Path("d"), "L", 12), "run", "--data.tasks", 1))
    assert "12 bits" in outcome.err
    dark = np.random.default_rng(0).integers(50, size=(8, 8), dtype=np.uint8)
    Path("new").mkdir()
    Image.fromarray(dark).save("new/dark.png")
    in_16_bits("new/dark in 12 bits.tif", dark, 12)
    Image.fromarray(5 * dark).save("new/light.png")
    in_16_bits("new/light in 16 bits.png", 5 * dark, 16)
    answers = [row["confidence"] for row in predicted(Path("run"), "new")]
    assert answers[0] == answers[1] != answers[2] == answers[3]
    (array,) = package.load(checkpoint_of(Path("run"))).predict(
        np.asarray(Image.open("new/dark in 12 bits.tif"))
    )
    assert f"{array.confidence:.4f}" == answers[0]


def test_a_photo_beyond_the_range_is_refused_and_not_clipped(images):
    root = rewritten(images, Path("deep"), "L", 10)
    in_16_bits(root / "test" / "ant" / "00.png", np.full((8, 8), 200), 12)
    assert "--data.bit_depth 12" in refused(*folder_fit(root, "run", "--data.tasks", 1))
    assert (read(root, bit_depth=12).scored_set(0).images[0] == 200).all()


def with_hot_pixel(file):
    values = np.asarray(Image.open(file)).copy()
    values[0, 0] = 65535
    Image.fromarray(values).save(file)


def test_a_hot_pixel_changes_neither_the_range_nor_the_other_pixels(images):
    root, plain = rewritten(images, Path("d"), "L", 12), rewritten(images, Path("p"), "L", None)
    for file in root.glob("*/ant/00.png"):
        with_hot_pixel(file)
    deep, plain = read(root), read(plain)
    assert deep.preprocessing.bits == 12
    for one, other in ((deep.train, plain.train), (deep.scored, plain.scored)):
        assert torch.equal(one.images[:, 1:], other.images[:, 1:])
        assert one.images[0, 0, 0, 0] == 255


def test_one_photo_of_all_16_bits_does_not_turn_the_others_black(images):
    root = rewritten(images, Path("deep"), "L", 12)
    in_16_bits(root / "train" / "ant" / "00.png", np.full((8, 8), 200), 16)
    assert "--data.bit_depth 12" in refused(*folder_fit(root, "run", "--data.tasks", 1))
    assert (read(root, bit_depth=12).train.images[0] == 200).all()


def test_a_model_of_8_bit_photos_refuses_12_bit_ones_until_it_has_learnt_some(finished):
    light = np.random.default_rng(0).integers(150, 256, size=(8, 8), dtype=np.uint8)
    in_16_bits("12.png", light, 12)
    in_16_bits("16.png", light, 16)
    assert "12 of its 16 bits" in refused("predict", "--ckpt_path", finished(), "--images=12.png")
    model = package.load(finished())
    with pytest.raises(package.InputError, match="bit depth"):
        model.predict("12.png")
    assert model.predict("16.png") == model.predict(light)
    later = model.learn({"light": "12.png"})
    assert later.predict("12.png") == later.predict(light)
