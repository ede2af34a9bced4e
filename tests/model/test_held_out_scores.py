"""A score does not flatter: series are left out, lost classes count, and chance is shown."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from torch.nn import functional as F

import rp2f as package
from accelerator import pretending
from harness import folder_fit, results, succeed
from photo_sets import (
    FIXED,
    TRUST,
    album,
    arrays,
    assert_same_model,
    edit,
    fit,
    learn,
    load,
    photo,
    unseen,
)
from rp2f.maths.gaussian import Discriminant
from rp2f.readouts.series import ScoredImages
from rp2f.results.metrics import interval

KINDS = [f"kind {number}" for number in range(8)]


def frames(kind, series=4, length=6):
    """Near twins of a few photos."""
    return [
        np.uint8(0.85 * photo(kind, scene) + 0.15 * photo("noise", 100 * scene + frame))
        for scene in range(series)
        for frame in range(length)
    ]


def in_folders(root, photos):
    for kind, own in photos.items():
        Path(root, kind).mkdir(parents=True)
        for number, pixels in enumerate(own):
            Image.fromarray(pixels).save(Path(root, kind, f"{number}.png"))
    return root


def true_accuracy(model):
    answers = model.predict(unseen(*KINDS, count=60))
    return 100 * np.mean([a.label == KINDS[n // 60] for n, a in enumerate(answers)])


def scores(model, *more):
    out = succeed("test", "--ckpt_path", model, *TRUST, "--output=t.json", "--overwrite", *more).out
    return out, json.loads(Path("t.json").read_text())


@pytest.mark.parametrize("length", [6, 40])
def test_photos_in_series_score_as_new_photos_will(length):
    root = in_folders("photos", {kind: frames(kind, 5, length) for kind in KINDS})
    out, model = succeed(*fit(root, "v1")).out, load("v1")
    printed, true = results(Path("v1"))["accuracy"], true_accuracy(model)
    assert true < 70 and printed == pytest.approx(true, abs=15)
    assert "held-out photos (95% interval" in out and "test images" not in out
    assert (results(Path("v1"))["held_out"], scores("v1")[1]["accuracy"]) == ("series", printed)
    answers = model.predict(unseen(*KINDS, count=60), reject=0.1)
    assert np.mean([answer.label is None for answer in answers]) < 0.25


def test_a_model_that_cannot_leave_series_out_says_so_and_is_tabled_apart():
    root = in_folders("photos", {kind: frames(kind) for kind in KINDS})
    assert "flatter" in succeed(*fit(root, "runs/native", "--readouts=[native]")).out
    succeed(*fit(root, "runs/fitted"))
    tables = succeed("report", "runs").out
    assert "held-out photos" in tables and "held-out series" in tables


def test_series_keep_the_promise_of_a_frozen_model():
    photos = {kind: frames(kind, 5, 9) for kind in ("ant", "bee", "cat")}
    model = package.fit({kind: own[::3] for kind, own in photos.items()}, **FIXED)
    for start in (2, 1):
        model = model.learn({kind: own[start::3] for kind, own in photos.items()})
    assert_same_model(model, package.fit(photos, **FIXED))


@pytest.mark.slow
def test_series_are_left_out_on_a_device_and_after_training_too():
    root = in_folders("photos", {kind: frames(kind) for kind in KINDS})
    with pretending():
        succeed(*folder_fit(root, "v1", "--data.tasks", 2))
        found = scores("v1")[1]
    assert (found["held_out"], found["accuracy"]) == ("series", results(Path("v1"))["accuracy"])


def test_more_frames_of_known_series_are_no_loss():
    photos = {kind: frames(kind, 5, 8) for kind in KINDS}
    succeed(*fit(in_folders("a", {kind: own[::2] for kind, own in photos.items()}), "v1"))
    succeed(*learn("v1", in_folders("b", {kind: own[1::2] for kind, own in photos.items()}), "v2"))
    old = results(Path("v2"))["change"]["old"]
    assert old["before"] == pytest.approx(old["after"], abs=12)


def test_photos_of_a_class_that_the_model_has_lost_count_against_it():
    succeed(*fit(album("photos", ant=30, bee=30, cat=30), "v1"))
    succeed(*edit("v1", "v2", "--remove", "cat"))
    album("check", **dict.fromkeys(("ant", "bee", "cat"), range(50, 60)), gnu=2)
    Path("check/cat/notes.txt").write_text("no photo")
    out, found = scores("v2", "--data.root", "check")
    assert (found["left_out"], found["classes"]["ant"]["images"]) == (12, 10)
    assert found["accuracy_on_all"] == pytest.approx(found["accuracy"] * 20 / 32)
    assert f"or {found['accuracy_on_all']:.1f}% with the 12 photos of classes" in out
    assert "95% interval {:.1f} to {:.1f}".format(*found["interval"]) in out
    assert scores("v2")[1]["left_out"] == scores("v1")[1]["classes"]["cat"]["images"]
    succeed(*learn("v2", shutil.copytree("photos", "the same again"), "v3"))
    assert scores("v3")[1]["left_out"] == scores("v2")[1]["left_out"]


@pytest.mark.parametrize(("right", "images"), [(0, 5), (36, 36), (111, 132), (1, 1)])
def test_the_interval_is_wilsons(right, images):
    expected = binomtest(right, images).proportion_ci(method="wilson")
    assert interval(100 * right / images, images) == pytest.approx([100 * x for x in expected])


def test_a_class_that_lost_one_photo_is_not_listed():
    album("a/train", ant=30, bee=30), album("a/test", ant=range(50, 70), bee=range(50, 70))
    succeed(*fit("a", "v1"))
    test, listed = {kind: sorted(Path("a/test", kind).iterdir()) for kind in ("ant", "bee")}, set()

    def right(model, kind):
        return sum(answer.label == kind for answer in load(model).predict(test[kind]))

    for size in (2, 4, 12):
        Path(album(f"b{size}", bee=range(100, 100 + size)), "bee").rename(f"b{size}/wasp")
        succeed(*learn("v1", f"b{size}", run := f"v{size}"))
        losses = {kind: right("v1", kind) - right(run, kind) for kind in test}
        lost = {each["class"] for each in results(Path(run))["change"]["lost"]}
        assert lost == {kind for kind, loss in losses.items() if loss > 1}
        listed |= {min(loss, 2) for loss in losses.values()}
    assert {1, 2} <= listed


def test_every_photo_counts_and_a_held_out_one_is_scored_as_if_it_did_not():
    photos = arrays(**dict.fromkeys(("ant", "bee", "cat"), 30))
    model = package.fit(photos, **FIXED, data={"holdout": 0.5})
    assert_same_model(model, package.fit(photos, **FIXED, data={"holdout": 0}))

    index, head = model.index, model.fitted.gaussians
    held = index.take(torch.isin(index.keys, index.held_out))
    features = model.statistics.features_of(held.keys)
    scored = ScoredImages(held.keys, held.labels)
    found = head.leaving_out(index, features, scored, with_series=False).log_softmax(dim=1)
    for row in range(4):
        rest = model.statistics.moments.with_images(
            features[[row]], held.labels[[row]], -torch.ones(1)
        )
        logits = F.linear(features[row].double(), *Discriminant(rest).linear())
        expected = (logits / head.log_temperature.exp()).log_softmax(dim=0).float()
        flattered = head(features[[row]])[0].log_softmax(dim=0)
        assert (found[row] - expected).norm() < (flattered - expected).norm() / 3
