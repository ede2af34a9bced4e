"""Any photos that can train the encoder do so, whether their classes are new or known."""

import shutil
from pathlib import Path

import pytest
import torch

from accelerator import pretending
from harness import cases, opened, probe, refused, results, rp2f, succeed
from photo_sets import adapter_fit, album, edit, fit, info, learn, load
from rp2f.index.at_hand import Selection
from rp2f.index.image_index import ImageIndex, Use

LAYER = "network.blocks.5.mlp.fc1"
NEW = range(100, 124)


@pytest.fixture(scope="module")
def v1(adapted):
    return adapted / "v1"


@pytest.fixture(scope="module")
def grown(v1, made_once):
    """A folder with more `photos` of the known classes, and the run `v2` that learns them."""

    def fill(folder):
        out = succeed(*learn(v1, album(folder / "photos", ant=NEW, bee=NEW), folder / "v2")).out
        (folder / "out.txt").write_text(out)

    return made_once("grown", fill)


def true_means(model, *roots):
    files = ([f for root in roots for f in root.glob(f"{name}/*")] for name in model.classes)
    return torch.stack([torch.from_numpy(model.embed(own)).mean(dim=0) for own in files]).double()


def test_more_photos_of_known_classes_train_the_encoder(v1, grown):
    before, after, facts = opened(v1), opened(grown / "v2"), info(grown / "v2")
    trained = sum(facts["trained"].values()) - sum(info(v1)["trained"].values())
    assert f"The encoder trained on {trained} photos." in (grown / "out.txt").read_text()
    assert facts["classes"] == {"ant": 48, "bee": 48} and facts["tasks"] == [["ant", "bee"]]
    assert trained == 48 - (len(after.index.held_out) - len(before.index.held_out)) < 48

    moved = after.method.extractor.get_submodule(LAYER).weight.detach().clone()
    moved -= before.method.extractor.get_submodule(LAYER).weight
    torch.testing.assert_close(moved, 2 / (4 + 2) * after.method.adapters[LAYER].change())
    assert moved.abs().max() > 1e-4 and after.method.importance == 2  # a class counts once

    true = true_means(after, v1.parent / "photos", grown / "photos")
    stale = true_means(before, v1.parent / "photos", grown / "photos")
    assert (after.statistics.moments.means() - true).norm() < (stale - true).norm() / 4
    assert results(grown / "v2")["change"]["old"]["images"] == len(after.index.held_out)


def test_python_trains_on_known_classes_as_the_command_does(v1, grown):
    model = load(v1).learn(grown / "photos")
    assert model.has_encoder_of(load(grown / "v2"))
    assert f"The encoder trained on {model.last_update.trained} photos." in repr(model.last_update)


def test_photos_that_were_too_few_count_when_they_are_offered_again(v1):
    small = load(v1).learn(album("photos", ant=NEW[:10], bee=NEW[:10]))
    fresh = 20 - small.last_update.held_out
    assert f"needs 30 photos that it has not trained on, and has {fresh}" in repr(small.last_update)
    assert "again with the next ones" in repr(small.last_update) and small.has_encoder_of(load(v1))

    shutil.copytree(v1.parent / "photos", "photos", dirs_exist_ok=True)
    model = small.learn(photos := album("photos", cat=20))
    assert model.last_update.trained == model.index.trainable.sum()
    assert model.tasks == [["ant", "bee"], ["cat"]] and not model.has_encoder_of(small)
    # Every photo was at hand, so nothing is estimated.
    assert not model.statistics.drifted
    torch.testing.assert_close(
        model.statistics.moments.means(), true_means(model, photos), atol=1e-5, rtol=0
    )
    again = model.learn(photos)
    assert again.has_encoder_of(model) and "and has 0" in repr(again.last_update)


def test_known_classes_join_a_new_task_and_those_at_hand_become_exact(v1, grown):
    for root in (v1.parent, grown):
        shutil.copytree(root / "photos/ant", "photos/ant", dirs_exist_ok=True)
    succeed(*learn(grown / "v2", photos := album("photos", cat=22, dog=22), "v3"))
    model = opened(Path("v3"))
    assert model.tasks == [["ant", "bee"], ["cat", "dog"]] and model.method.importance == 4
    assert model.statistics.moments.counts.tolist() == [48, 48, 22, 22]
    album(photos, bee=1)
    errors = (model.statistics.moments.means() - true_means(load("v3"), photos)).norm(dim=1)
    assert errors[[0, 2, 3]].max() < 1e-5
    assert torch.linalg.eigvalsh(model.statistics.moments.scatter())[0] > -1e-6


@pytest.mark.parametrize("more", cases([{}, {"cat": 5}], quick=[{"cat": 5}]))
def test_a_stopped_update_is_no_finished_model_and_continues_exactly(v1, more):
    photos = album("photos", ant=NEW, bee=NEW, **more)
    stop = probe("AtBatch", task=1, epoch=2, action="SIGTERM")
    assert rp2f(*learn(v1, photos, "run"), *stop).status == 143
    assert "in the middle of an update" in refused(*edit("run", "v3", "--rename", "ant", "emmet"))
    succeed(*learn(v1, photos, "run"))
    succeed(*learn(v1, photos, "whole"))
    assert load("run").has_encoder_of(load("whole"))
    assert load("run").statistics.moments.sums.equal(load("whole").statistics.moments.sums)
    assert results(Path("run"))["change"] == results(Path("whole"))["change"]


@pytest.mark.slow
def test_an_update_trains_on_a_device_in_bfloat16_and_after_edits(v1, grown):
    with pretending():
        succeed(*learn(v1, grown / "photos", "there"))
    assert load("there").has_encoder_of(load(grown / "v2"))
    succeed(*edit(grown / "v2", "edited", "--rename", "ant", "emmet"))
    more = album("more", ant=range(200, 224), bee=range(200, 224))
    succeed(*learn("edited", more, "v3", "--trainer.precision=bf16-mixed"))
    assert info("v3")["classes"] == {"emmet": 72, "bee": 72}
    assert not load("v3").has_encoder_of(load("edited"))


def test_corrections_count_as_photos_that_the_encoder_has_not_trained_on(v1):
    files = {name: sorted((v1.parent / "photos" / name).iterdir()) for name in ("ant", "bee")}
    swapped = {"ant": files["bee"][:16], "bee": files["ant"][:16]}
    assert load(v1).learn(swapped, relabel=True).last_update.trained == 32


def test_a_model_that_does_not_train_says_why(weights):
    photos = album("photos", ant=17, bee=17)
    out = succeed(*adapter_fit(weights, photos, "small")).out
    held = sum(info("small")["held_out"].values())
    assert f"and has {34 - held}, with {held} more held out" in out
    assert "because the method frozen keeps it as it is" in succeed(*fit(photos, "frozen")).out


def test_trained_photos_join_in_turns_and_at_most_two_for_each_fresh_one():
    labels = torch.repeat_interleave(torch.tensor([100, 4, 30, 10]))
    uses = torch.where(labels == 3, Use.TRAIN, Use.IN_WEIGHTS)
    index = ImageIndex.of(torch.randint(2**62, (144, 2)), labels, uses)
    index, none = index.with_decisions(index.keys, True), index.keys[:0]
    selection = Selection.of(index, none, index.keys, none, classes=4)
    assert selection.rows.labels.bincount().tolist() == [8, 4, 8, 10]
    assert not selection.shortfall(10) and selection.shortfall(11)
