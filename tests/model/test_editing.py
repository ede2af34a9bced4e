import shutil
from pathlib import Path

import pytest
import torch

from harness import TESTS, checkpoint_of, copy_classes, predicted, refused, results, succeed
from photo_sets import TRUST, album, assert_same_model, edit, fit, info, learn, load, merge, unseen

PHOTOS = {"ant": 40, "bee": 20, "cat": 50, "dog": 8}


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    succeed(*fit(album(folder / "photos", **PHOTOS), folder / "run", "--data.tasks", 2))
    return folder / "run"


def test_edits_outlast_the_grown_folder(v1):
    before = checkpoint_of(v1).read_bytes()
    changes = ["--rename", "cat", "ant", "--remove", "dog", "--rename", "bee", "null"]
    succeed(*edit(v1, "v2", *changes))
    assert checkpoint_of(v1).read_bytes() == before
    assert info("v2")["tasks"] == [["ant", "null"], []]
    album("all", **PHOTOS | {"bee": 25, "cat": 55, "dog": 12, "eel": 6})
    assert "Left out the removed 'dog'" in succeed(*learn("v2", "all", "v3")).err
    assert info("v3")["tasks"] == [["ant", "null"], [], ["eel"]]
    succeed("test", "--ckpt_path", "v3", *TRUST, "--output", "results.json")
    assert sum(results(Path())["scored"][0]) == sum(info("v3")["held_out"].values())

    shutil.rmtree("all/dog")
    Path("all/cat").rename("all/ant/cat")
    Path("all/bee").rename("all/null")
    succeed(*fit("all", "whole"))
    assert_same_model("v3", "whole")  # as the model kept the features of every dog
    succeed(*edit("v3", "v4", "--forget", "dog"))
    succeed(*learn("v4", album("dogs", dog=3), "v5"))
    assert info("v5")["classes"]["dog"] == 3


def test_removal_erases_a_classs_mean_features_and_digests(v1):
    succeed(*edit(v1, "v2", "--remove", "cat"))
    before, after = load(v1), load("v2")
    cats = before.index.keys[before.index.labels == 2]
    assert not torch.isin(cats, torch.cat([after.index.keys, after.statistics.keys])).any()
    means = before.statistics.moments.means()[[0, 1, 3]]
    torch.testing.assert_close(after.statistics.moments.means(), means)
    assert {answer.label for answer in after.predict(unseen("cat"))} <= {"ant", "bee", "dog"}


def test_after_a_swap_the_photos_show_which_name_is_meant(v1):
    assert "by way of a third" in refused(
        *edit(v1, "v2", "--rename", "ant", "bee", "--rename", "bee", "ant")
    )
    swap = ["--rename", "ant", "x", "--rename", "bee", "ant", "--rename", "x", "bee"]
    succeed(*edit(v1, "v2", *swap))
    assert "1 new photo: 1 of 'bee'" in succeed(*learn("v2", album("a", ant=41), "v3")).out
    assert "could mean" in refused(*learn("v2", album("b", ant=[77]), "v4"))


def test_heads_that_a_method_trained_are_edited_too(finished, images):
    rows = predicted(finished("lwf"), images / "test", "--top_k", 6)
    succeed(*edit(finished("lwf"), "v2", "--rename", "fox", "ant", "--remove", "bee"))
    for was, now in zip(rows, predicted(Path("v2"), images / "test"), strict=True):
        ranks = ["", *(f"_{rank}" for rank in range(2, 7))]
        shares = {was[f"label{rank}"]: float(was[f"confidence{rank}"]) for rank in ranks}
        shares["ant"] += shares.pop("fox")
        del shares["bee"]
        assert now["label"] == max(shares, key=shares.get)
        expected = shares[now["label"]] / sum(shares.values())
        assert float(now["confidence"]) == pytest.approx(expected, abs=5e-3)
    succeed(*learn("v2", album("new", gnu=9, hen=9), "v3"))
    assert load("v3").classes == ["ant", "cat", "dog", "eel", "gnu", "hen"]


def test_an_earlier_releases_model_is_renamed_but_not_combined_or_merged(images):
    stored = TESTS / "stored" / "format-1-default"
    one, other, *_ = load(stored).classes
    succeed(*edit(stored, "v2", "--rename", one, "first", "--remove", other))
    succeed(*learn("v2", copy_classes(images, Path("new"), ["ant", "bee"]), "v3"))
    assert info("v3")["classes"]["first"] is None
    assert "kept none" in refused(*edit(stored, "v4", "--rename", one, other))
    assert "kept none" in refused(*merge("v4", stored, stored))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Pass --rename"),
        (["--remove", "kat"], "Did you mean 'cat'?"),
        (["--rename", "ant"], "expected 2 arguments"),
        (["--rename", "ant", " "], "1 to 1,000 characters"),
        (["--rename", "ant", "ant"], "two different names"),
        (["--forget", "ant"], "remembers no edit"),
        (["--remove", "ant", "--remove", "bee", "--remove", "cat"], "needs two classes"),
    ],
)
def test_bad_edits_are_refused(v1, options, words):
    assert words in refused(*edit(v1, "v2", *options))
    assert not Path("v2").exists()


def test_no_model_is_overwritten(v1):
    assert "holds a model already" in refused(*edit(v1, v1, "--remove", "ant"))


def test_sites_merge_with_their_tasks_in_order(v1):
    succeed(*fit(album("b", Ant=range(50, 60), eel=9), "site"))
    succeed(*merge("v2", v1, "site"))
    succeed(*merge("v3", "site", v1))
    assert info("v2")["tasks"] == [["ant", "bee"], ["cat", "dog"], ["eel"]]
    assert info("v3")["tasks"] == [["Ant", "eel"], ["bee"], ["cat", "dog"]]


def test_branches_merge_with_their_base_and_not_without(v1):
    Path(album("a", ant=3), "ant").rename("a/bee")
    succeed(*learn(v1, "a", "a1"))
    succeed(*edit("a1", "a2", "--rename", "cat", "lynx", "--remove", "dog"))
    succeed(*learn(v1, album("b", cat=range(50, 70), eel=7), "b1"))
    assert "pass that as --base" in refused(*merge("v2", "a1", "b1"))
    succeed(*merge("v2", "b1", "a2", "--base", v1))
    succeed(*learn("a2", "b", "in turn"))
    assert_same_model("v2", "in turn")
    assert info("v2")["edits"] == {"cat": "lynx", "dog": None}

    succeed(*edit(v1, "c1", "--rename", "cat", "puma"))
    assert "disagree on 'cat'" in refused(*merge("v3", "a2", "c1", "--base", v1))
    succeed(*edit(v1, "d1", "--remove", "cat"))
    assert "has removed" in refused(*merge("v3", "b1", "d1", "--base", v1))
    assert "did not grow from" in refused(*merge("v3", "a1", v1, "--base", "b1"))
    Path("a/bee").rename("a/dog")
    succeed(*learn(v1, "a", "e1"))
    assert "3 photos different labels" in refused(*merge("v3", "a1", "e1", "--base", v1))
    assert not Path("v3").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backbone.seed", 1], "has the encoder probes.Fixed(seed=1)"),
        (["--data.mean", [0.5] * 3], "normalisation"),
        (["--method", "RP2F"], "different weights"),
        (["--readouts", "[native]"], "needs each class's statistics"),
    ],
)
def test_models_that_do_not_fit_together_are_refused(v1, options, words):
    succeed(*fit(album("b", eel=9, fox=9), "site", *options))
    assert words in refused(*merge("v2", v1, "site"))
