import codecs
import csv
import io
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rp2f as package
from awkward_images import COLOUR, from_a_phone, turned
from harness import (
    CLASSES,
    METHODS,
    checkpoint_of,
    copy_classes,
    finish,
    folder_fit,
    predicted,
    python,
    refused,
    results,
    rp2f,
    succeed,
)
from rp2f.cli import main


def accuracy(rows, classes):
    own = [row for row in rows if Path(row["path"]).parent.name in classes]
    return 100 * sum(row["label"] == Path(row["path"]).parent.name for row in own) / len(own)


@pytest.mark.parametrize("method", METHODS)
def test_predictions_give_the_last_rows_of_both_matrices(images, finished, method):
    run, scores = finished(method), results(finished(method))
    among_all = predicted(run, images / "test")
    assert list(among_all[0]) == ["path", "task", "label", "confidence"]
    assert all(row["label"] in scores["tasks"][int(row["task"]) - 1] for row in among_all)
    row = [accuracy(among_all, classes) for classes in scores["tasks"]]
    assert row == scores["class_il"]["matrix"][-1]
    told = predicted(run, images / "test", "--task", 2)
    assert {row["task"] for row in told} == {"2"}
    assert accuracy(told, scores["tasks"][1]) == scores["task_il"]["matrix"][-1][1]


def test_an_answer_depends_on_neither_batch_nor_folder(images, finished):
    together = predicted(finished(), images / "test", "--batch_size", 100)
    alone = predicted(finished(), images / "test", "--batch_size", 1)
    alone[-1:] = predicted(finished(), together[-1]["path"])
    for one, other in zip(together, alone, strict=True):
        assert (one["path"], one["label"]) == (other["path"], other["label"])
        assert float(one["confidence"]) == pytest.approx(float(other["confidence"]), abs=2e-4)


def test_python_gives_the_same_for_files_bytes_pillow_images_and_arrays(images, finished):
    rows, model = predicted(finished(), images / "test"), package.load(checkpoint_of(finished()))
    assert model.tasks == results(finished())["tasks"]
    paths = [Path(row["path"]) for row in rows]
    arrays = np.stack([Image.open(path) for path in paths])
    for given in (
        *(paths, map(Path.read_bytes, paths), map(Image.open, paths), map(Image.fromarray, arrays)),
        *(arrays, list(arrays / 255), torch.from_numpy(arrays).permute(0, 3, 1, 2)),
    ):
        answers = [(p.label, str(p.task), f"{p.confidence:.4f}") for p in model.predict(given)]
        assert answers == [(row["label"], row["task"], row["confidence"]) for row in rows]
    assert [answer.task for answer in model.predict(Path(rows[0]["path"]), task=3)] == [3]
    with pytest.raises(package.InputError, match=r"absent\.png"):
        model.predict("absent.png")
    assert model.predict(arrays[0]) == model.predict(paths[0])
    for unclear in (arrays[0] * 1.0, arrays[0].astype(int), arrays[0].T, 7, [None], b"text"):
        with pytest.raises(package.InputError):
            model.predict(unclear)


def test_a_pillow_image_is_read_as_its_file_is(images, finished):
    turned("a.tif", np.asarray(Image.open(images / "test/ant/00.png"))[:5], "L")
    model = package.load(checkpoint_of(finished()))
    assert model.predict(Image.open("a.tif")) == model.predict(Path("a.tif").read_bytes())


def test_names_stay_text_in_a_spreadsheet(images, tmp_path):
    root = copy_classes(images, tmp_path / "named", CLASSES[:2], ["train"])
    (root / "ant").rename(root / "=SUM(A1)")
    (root / "bee").rename(root / '蜂, "bee"')
    succeed(*folder_fit(root, "run", "--data.tasks", 1, "--config", "frozen.yaml"))
    Path("@home").mkdir()
    names = ["a\r=1.png", "b\n=1.png"]
    for name, folder in zip(names, sorted(root.iterdir()), strict=True):
        shutil.copy(folder / "00.png", Path("@home", name))
    assert predicted(Path("run"), "@home", "--output", "out.csv") == []
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ["'=SUM(A1)", '蜂, "bee"']
    assert [row["path"] for row in rows] == [f"./@home/{name}" for name in names]


def test_a_broken_image_is_named_and_the_others_still_get_rows(images, finished, tmp_path):
    folder = shutil.copytree(images / "test" / "ant", tmp_path / "photos")
    (folder / "00.png").write_bytes(b"")
    (folder / "notes.txt").touch()
    command = ["predict", "--ckpt_path", checkpoint_of(finished()), "--images", folder]
    outcome = rp2f(*command)
    assert (outcome.status, outcome.out.count("\n"), "00.png" in outcome.err) == (2, 4, True)
    skipping = succeed(*command, "--skip_broken")
    assert skipping.out == outcome.out
    assert "1 non-image file" in skipping.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--task 4", "task must be at most 3"),
        ("--task 0", "task must be at least 1"),
        ("--batch_size 0", "batch_size must be at least 1"),
        ("--images absent", "absent does not exist"),
        ("--images .", "no image in ."),
        ("--output .", "is a folder"),
    ],
)
def test_bad_options(images, finished, options, words):
    command = ["predict", "--ckpt_path", checkpoint_of(finished()), "--images", images]
    assert words in refused(*command, *options.split())


def test_the_table_is_utf_8_in_a_file_and_on_any_redirected_output(finished, images):
    succeed("edit", "--ckpt_path", finished(), "--run_dir", "v2", "--rename", "ant", "crème 蟻")
    command = ["predict", "--ckpt_path", "v2", "--images", images / "test/ant", "--top_k", 6]
    succeed(*command, "--output", "labels.csv")
    written = Path("labels.csv").read_bytes()
    assert written.startswith(codecs.BOM_UTF8) and "crème 蟻".encode() in written
    with redirect_stdout(on_windows := io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")):
        assert main([*map(str, command)]) == 0
    assert codecs.BOM_UTF8 + on_windows.buffer.getvalue() == written


def test_without_pillow_heif_only_heic_photos_are_refused(finished, images):
    shutil.copytree(images / "test/ant", "photos")
    from_a_phone("photos/phone.heic", COLOUR)
    code = "import sys; sys.modules['pillow_heif'] = None; import rp2f.__main__"
    outcome = finish(python("-c", code, "predict", "--ckpt_path", finished(), "--images=photos"))
    assert (outcome.status, outcome.out.count("photos/0")) == (2, 4)
    assert "phone.heic. HEIC photos need rp2f's `heic` extra" in outcome.err
