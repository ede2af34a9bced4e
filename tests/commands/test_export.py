import json

import numpy as np
import pytest
from PIL import Image

from harness import CLASSES, checkpoint_of, folder_fit, predicted, refused, succeed

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("normalised")
    succeed(*folder_fit(images, folder, "--data.mean", [0.4, 0.5, 0.6], "--data.std", [0.2] * 3))
    return folder


@pytest.mark.parametrize(
    ("options", "classes"), [([], CLASSES), (["--task", 1], CLASSES[:2])], ids=["all", "task"]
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


def test_weights_of_a_tasks_own_are_exported(images, tmp_path):
    succeed(*folder_fit(images, tmp_path, "--config", "fas", "--stop_after_task", 2))
    succeed("export", "--ckpt_path", checkpoint_of(tmp_path), "--output", "m.onnx", "--task", 1)
    rows = predicted(tmp_path, images / "test", "--task", 1)
    pixels = np.stack([Image.open(row["path"]) for row in rows]).transpose(0, 3, 1, 2) / 255
    (answers,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": np.float32(pixels)})
    assert answers.max(1) == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setattr("rp2f.inference.onnx_file.find_spec", lambda name: None)
    assert "`onnx` extra" in refused("export", "--ckpt_path", checkpoint_of(run), "--output", "m")
