"""`model.save`, and checkpoints that lie outside a run's folder."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

import rp2f as package
from harness import checkpoint_of, refused, succeed, tiny_fit
from photo_sets import edit
from rp2f.atomic import write_atomically


def test_two_writers_of_one_path_do_not_share_a_temporary_file(monkeypatch):
    path, waiting = Path("model.ckpt"), [b"the second"]

    def let_another_write(descriptor):
        if waiting:
            write_atomically(path, waiting.pop())

    monkeypatch.setattr(os, "fsync", let_another_write)
    write_atomically(path, b"the first, which ends later")
    assert [each.read_bytes() for each in Path().iterdir()] == [b"the first, which ends later"]


def test_a_run_removes_the_temporary_file_that_a_kill_left(finished, images):
    left = checkpoint_of(shutil.copytree(finished(), Path("run"))).with_name(".0123.partial")
    left.touch()
    succeed(*tiny_fit(images, "run"))
    assert not left.exists()


def test_save_replaces_a_checkpoint_and_nothing_else(finished):
    model = package.load(finished())
    Image.new("RGB", (8, 8)).save("photo.jpg")
    Path("labels.csv").write_text("path,label\n")
    for name in ("photo.jpg", "labels.csv"):
        before = Path(name).read_bytes()
        with pytest.raises(package.InputError, match="would be overwritten"):
            model.save(name)
        assert Path(name).read_bytes() == before
    Path("model.pt").touch()
    for _ in range(2):
        model.save("model.pt")
    assert package.load("model.pt").classes == model.classes


@pytest.mark.parametrize("content", ['{"Oslo": [59.9, 10.8]}', '["Oslo"]', "// Oslo"])
def test_another_programs_places_json_is_passed_over(finished, content):
    Path("places.json").write_text(content)
    package.load(finished()).save("checkpoints/model.ckpt")
    succeed(*edit("checkpoints/model.ckpt", "v2", "--remove", "ant"))


def test_a_runs_own_places_json_is_still_reported_if_it_is_damaged(finished):
    places = shutil.copytree(finished(), Path("run")) / "places.json"
    places.write_text(places.read_text()[:200])
    assert "places.json is damaged" in refused(*edit("run", "v2", "--remove", "ant"))
