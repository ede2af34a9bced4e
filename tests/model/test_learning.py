"""`learn` with whatever a week brings."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from harness import (
    TESTS,
    checkpoint_of,
    copy_classes,
    folder_fit,
    predicted,
    refused,
    results,
    succeed,
    tensors,
)
from photo_sets import TRUST, album, assert_same_model, fit, info, learn, load, photo, unseen
from rp2f.index import reader


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    succeed(*fit(album(folder / "photos", ant=40, bee=40, cat=40), folder / "run"))
    shutil.rmtree(folder / "photos")
    return folder / "run"


def test_a_class_of_five_learns_from_all_five_and_a_class_may_be_one_photo(v1):
    succeed(*learn(v1, album("a", dog=5), "v2", "--data.holdout", 0.9))
    succeed(*learn("v2", album("b", eel=1), "v3"))
    found = info("v3")
    assert (found["classes"]["dog"], found["classes"]["eel"], found["format"]) == (5, 1, 3)
    assert found["tasks"] == [["ant", "bee", "cat"], ["dog"], ["eel"]]
    assert found["classes"]["ant"] == 40 and 0 < found["held_out"]["ant"] < 20
    assert not any(found["trained"].values())


def test_a_grown_folder_is_decoded_and_learnt_only_where_it_is_new(v1, monkeypatch):
    decoded, decode = [], reader.decode
    monkeypatch.setattr(reader, "decode", lambda *args: decoded.append(args[0]) or decode(*args))
    out = succeed(*learn(v1, album("all", ant=40, bee=43, cat=40, dog=2), "v2")).out
    assert "Recognised 120 photos that the model already knows" in out
    assert "5 new photos: 3 of 'bee', 2 of 'dog'" in out
    assert len(decoded) == 5
    Image.open("all/ant/ant0.png").save("all/ant/the same.bmp")
    assert "nothing new" in succeed(*learn("v2", "all", "v3")).out
    assert "Nothing to train" in succeed(*learn("v2", "all", "v3")).out
    assert_same_model("v3", "v2")


def test_a_photo_under_another_label_moves():
    succeed(*fit(album("all", ant=40, bee=40, cat=40), "v1", "--data.holdout", 0))
    for number in range(6):
        Path(f"all/ant/ant{number}.png").rename(f"all/bee/ant{number}.png")
    assert "6 corrections: 6 from 'ant' to 'bee'" in succeed(*learn("v1", "all", "v2")).out
    succeed(*fit("all", "whole", "--data.holdout", 0))
    assert_same_model("v2", "whole")


def test_a_class_whose_folder_was_renamed_moves_whole(v1):
    Path(album("all", ant=40, bee=40, cat=40), "ant").rename("all/emmet")
    Path("all/bee").rename("all/wasp")
    assert "No photo is left of 'ant', 'bee'" in succeed(*learn(v1, "all", "v2", "--relabel")).out
    succeed(*fit("all", "whole"))
    assert_same_model("v2", "whole")


def test_a_photo_under_two_labels_is_named_and_left_out(v1):
    album("new", ant=1, dog=3, eel=3)
    shutil.copy("new/dog/dog0.png", "new/eel/twin.png")
    shutil.copy("new/ant/ant0.png", "new/eel/learnt.png")
    notes = succeed(*learn(v1, "new", "v2")).err
    assert re.search(r"dog0.png as 'dog', \S*twin.png as 'eel'", notes)
    assert re.search(r"ant0.png as 'ant', \S*learnt.png as 'eel'", notes)
    assert info("v2")["classes"] == info(v1)["classes"] | {"dog": 2, "eel": 3}


def test_it_ends_with_the_accuracy_before_and_after_and_the_classes_that_lost(v1):
    """The new class is more of `bee`, and the old folder is gone."""
    Path(album("new", bee=range(100, 140)), "bee").rename("new/wasp")
    out = succeed(*learn(v1, "new", "v2")).out
    assert not re.search("Task-IL|n/a", out)
    change, old = results(Path("v2"))["change"], album("old", ant=40, bee=40, cat=40)
    for key, model in (("before", v1), ("after", "v2")):
        output = ["--output", "results.json", "--overwrite", "true"]
        succeed("test", "--ckpt_path", model, "--data.root", old, *TRUST, *output)
        assert change["old"][key] == pytest.approx(results(Path())["accuracy"])
        assert change["old"]["images"] == sum(results(Path())["scored"][0])
    assert change["all"]["after"] == pytest.approx(results(Path("v2"))["class_il"]["acc"])
    assert re.search(rf"{change['old']['before']:.1f}% +{change['all']['after']:.1f}% .*all", out)
    assert re.search(r"lost most\n.*bee, mostly to wasp", out)


def test_a_run_without_held_out_photos_says_so():
    out = succeed(*fit(album("a", ant=3, bee=5), "v1")).out
    out += succeed(*learn("v1", album("b", cat=2), "v2")).out
    assert out.count("accuracy is not measured") == 2
    assert not re.search("Task-IL|n/a", out)


def test_a_test_folder_scores_later_updates_and_changes_no_answer():
    album("a/train", ant=30, bee=30), album("a/test", ant=range(50, 60), bee=range(50, 60))
    succeed(*fit("a", "v1"))
    succeed(*fit("a/train", "plain", "--data.holdout", 0))
    assert_same_model("v1", "plain", reject=0)
    shutil.rmtree("a")
    succeed(*learn("v1", album("b", ant=range(50, 53)), "v2", "--data.holdout", 0))
    assert results(Path("v2"))["change"]["old"]["images"] == 17
    assert info("v2")["classes"] == {"ant": 33, "bee": 30}


def test_output_and_file_do_not_grow_with_the_history(v1, monkeypatch):
    monkeypatch.setattr("rp2f.training.inheritance._MOST_ROWS", 2)
    model, lines = load(v1), []
    for number in range(30):
        model = model.learn({f"kind {number}": [photo(str(number), 0)]})
    model.save("many.ckpt")
    for step, old in enumerate(["many.ckpt", "v0", "v1"]):
        new = album(f"a{step}", **{f"new{step}": 2})
        lines.append(succeed(*learn(old, new, f"v{step}")).out.count("\n"))
    assert max(lines) < 22
    assert [len(row) for row in results(Path("v2"))["class_il"]["matrix"]] == [33, 34]
    succeed("report", "v2")


def test_a_trained_encoder_takes_every_kind_of_update_and_trains_only_on_new_classes(images):
    first = copy_classes(images, Path("a"), ["ant", "bee"], ["train"])
    succeed(*folder_fit(first, "v1", "--data.tasks", 1))
    second = copy_classes(images, Path("b"), ["ant", "cat"], ["test"])
    succeed(*learn("v1", second, "v2"))
    weights = tensors(Path("v1"), "method."), tensors(Path("v2"), "method.")
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    third = copy_classes(images, Path("c"), ["cat", "dog", "eel"], ["train"])
    shutil.rmtree(first)
    shutil.rmtree(second)
    out = succeed(*learn("v2", third, "v3")).out
    assert "task 3/3, epoch 2/2" in out
    assert "cannot show what it forgot" in out
    assert results(Path("v3"))["class_il"]["matrix"][-1][0] is None
    rows = predicted(Path("v3"), images / "test" / "eel", "--task", 3)
    assert {(row["task"], row["label"]) for row in rows} == {("3", "eel")}
    Path(copy_classes(images, Path("d"), ["ant"], ["train"]), "ant").rename("d/bee")
    succeed(*learn("v3", "d", "v4", "--relabel"))
    assert info("v4")["classes"]["bee"] > 18


def test_a_correction_after_a_drift_moves_the_means_and_leaves_the_scatter(images, monkeypatch):
    monkeypatch.setattr("rp2f.index.image_index.SAMPLE_SIZE", 1)
    monkeypatch.setattr("rp2f.index.image_index.RESERVE_SIZE", 0)
    succeed(*folder_fit(images, "v1", "--data.tasks", 2))
    model = load("v1")
    assert model.index.kept.sum() == 12
    moved = model.learn({"bee": sorted(images.glob("train/ant/*"))[:11]}, relabel=True)
    assert moved.statistics.moments.counts[:2].tolist() == [1, 23]
    spectrum = torch.linalg.eigvalsh(moved.statistics.moments.scatter())
    assert spectrum.min() > -1e-5 * spectrum.max()


def test_what_a_model_has_no_record_for_is_refused_with_the_reason(images, finished):
    more = copy_classes(images, Path("more"), ["ant"], ["test"])
    assert "--readouts '[fitted]'" in refused(*learn(finished("lwf"), more, "v2"))
    stored = TESTS / "stored" / "format-1-frozen"
    Path("more/ant").rename(Path("more", known := load(stored).classes[0]))
    assert f"that learnt {known!r} kept none" in refused(*learn(stored, more, "v2"))
    assert not Path("v2").exists()
    Path("more", known).rename("more/ant")
    succeed(*learn(stored, more, "v2"))
    found = info(checkpoint_of(Path("v2")))["classes"]
    assert (found[known], found["ant"], info(stored)["format"]) == (None, 4, 1)


def test_a_task_is_a_choice_among_its_own_classes(v1):
    model = load(v1).learn({"dog": [photo("dog", n) for n in range(9)]})
    among_all, told = (model.predict(unseen("dog"), task=task, top_k=4) for task in (None, 1))
    for one, other in zip(among_all, told, strict=True):
        assert other.label == next(a.label for a in (one, *one.others) if a.label != "dog")
