import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from awkward_images import AWKWARD, half_transparent, in_16_bits
from harness import CLASSES, TESTS, checkpoint_of, folder_fit, predicted, refused, succeed

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("normalised")
    succeed(*folder_fit(images, folder, "--data.mean", [0.4, 0.5, 0.6], "--data.std", [0.2] * 3))
    return folder


@pytest.mark.parametrize(
    ("options", "classes"),
    [([], CLASSES), pytest.param(["--task", 1], CLASSES[:2], marks=pytest.mark.slow)],
    ids=["all", "task"],
)
def test_onnxruntime_answers_as_predict_does(run, images, tmp_path, options, classes):
    outcome = succeed("export", "--ckpt_path", checkpoint_of(run), "--output", "m.onnx", *options)
    assert outcome.err == ""
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    session = onnxruntime.InferenceSession("m.onnx")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["classes"], metadata["input_size"]) == (classes, [8, 8])

    rows = predicted(run, images / "test", *options)
    pixels = np.stack([Image.open(row["path"]) for row in rows]).transpose(0, 3, 1, 2) / 255
    for count in (1, len(rows)):
        (answers,) = session.run(None, {"images": pixels[:count].astype(np.float32)})
        assert [classes[best] for best in answers.argmax(1)] == [r["label"] for r in rows[:count]]
        expected = [float(row["confidence"]) for row in rows[:count]]
        assert answers.max(1) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_weights_of_a_tasks_own_are_exported(images, tmp_path):
    succeed(*folder_fit(images, tmp_path, "--config", "fas", "--stop_after_task", 2))
    succeed("export", "--ckpt_path", checkpoint_of(tmp_path), "--output", "m.onnx", "--task", 1)
    rows = predicted(tmp_path, images / "test", "--task", 1)
    pixels = np.stack([Image.open(row["path"]) for row in rows]).transpose(0, 3, 1, 2) / 255
    (answers,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": np.float32(pixels)})
    assert answers.max(1) == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)


def manuals_recipe():
    Image.new("RGB", (8, 8)).save("a.jpg")
    manual = (TESTS.parent / "docs" / "onnx.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], recipe := {})
    return recipe["predict"]


def test_the_manuals_recipe_answers_as_predict_does_on_every_kind_of_photo(images):
    command = ["--data.tasks", 1, "--data.bit_depth", 12, "--config", "finetune"]
    succeed(*folder_fit(images, "run", *command))
    succeed("export", "--ckpt_path", checkpoint_of(Path("run")), "--output", "model.onnx")
    photo = np.asarray(Image.open(images / "test/cat/00.png").resize((60, 44)))
    Path("photos").mkdir()
    for name, save in (AWKWARD | {"clear.png": half_transparent}).items():
        save(f"photos/{name}", photo)
    for bits in (12, 16):
        in_16_bits(f"photos/grey {bits}.png", photo[..., 0], bits)
        in_16_bits(f"photos/colour {bits}.png", photo, bits)
    hot = np.asarray(Image.open("photos/grey 12.png")).copy()
    hot[20, 20] = 65535
    Image.fromarray(hot).save("photos/hot pixel.png")

    predict = manuals_recipe()
    rows = predicted(Path("run"), "photos")
    assert len(rows) == 12
    for row in rows:
        expected = (row["label"], pytest.approx(float(row["confidence"]), abs=2e-4))
        assert predict(row["path"]) == expected, row["path"]


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setattr("rp2f.model.onnx_file.find_spec", lambda name: None)
    assert "`onnx` extra" in refused("export", "--ckpt_path", checkpoint_of(run), "--output", "m")


@pytest.mark.slow
def test_the_manuals_recipe_rejects_as_predict_does(run, images):
    succeed("export", "--ckpt_path", run, "--output", "model.onnx", "--reject", 0.5)
    rows, predict = predicted(run, images / "test", "--reject", 0.5), manuals_recipe()
    assert 0 < sum(not row["label"] for row in rows) < len(rows)
    assert [predict(row["path"])[0] for row in rows] == [row["label"] or None for row in rows]
    in_16_bits("12 bits.png", np.full((8, 8), 200), 12)
    with pytest.raises(ValueError, match="bit depth"):
        predict("12 bits.png")
