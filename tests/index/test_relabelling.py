"""No update wrecks a model unasked, and every correction takes effect."""

import csv
import re
import shutil
from pathlib import Path

import pytest

import rp2f as package
from harness import copy_classes, folder_fit, refused, results, succeed
from photo_sets import TRUST, album, assert_same_model, fit, info, learn, load


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    succeed(*fit(album(folder / "photos", ant=40, bee=40, cat=40, dog=8), folder / "run"))
    return folder / "run"


def files(v1, name):
    return sorted(v1.with_name("photos").glob(f"{name}/*"))


def predict(model, images, *more):
    succeed("predict", "--ckpt_path", model, "--images", images, *TRUST, "--output=p.csv", *more)
    with Path("p.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def save(rows):
    with Path("p.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])


@pytest.mark.parametrize(
    ("inside", "classes"),
    [
        ("week2", {"ant": 40, "bee": 40}),
        ("week2", {"ant": range(50, 53), "eel": 3}),
        ("week2", {"eel": 3, "fox": 3}),
        ("week2/week2", {"ant": 1}),
    ],
)
def test_a_folder_that_wraps_the_classes_is_pointed_to(v1, inside, classes):
    place = album(Path("unzipped", inside), **classes)
    assert f"Point --data.root at {place.absolute()}." in refused(*learn(v1, "unzipped", "v2"))
    with pytest.raises(package.InputError, match="seems to hold the classes"):
        load(v1).learn("unzipped")
    assert not Path("v2").exists()


def test_a_wrapper_beside_classes_is_found_and_a_class_may_have_sub_folders(v1):
    album("new/eel", monday=2, tuesday=2), album("new", ant=1)
    assert load(v1).learn("new").registry.counts()["eel"] == 4
    album("new/week2", bee=1)
    assert "new/week2" in refused(*learn(v1, "new", "v2"))


@pytest.mark.parametrize(
    ("name", "count", "stops"),
    [("ant", 10, False), ("ant", 11, True), ("dog", 4, False), ("dog", 5, True)],
)
def test_moving_over_a_quarter_and_at_least_five_photos_needs_relabel(v1, name, count, stops):
    model, moved = load(v1), {"bee": files(v1, name)[:count]}
    if stops:
        with pytest.raises(package.InputError, match=f"'{name}' has .* lose {count} to 'bee'"):
            model.learn(moved)
    counts = model.learn(moved, relabel=stops).registry.counts()
    assert counts["bee"] == model.registry.counts()["bee"] + count


def test_emptying_the_smallest_class_needs_it_too(v1):
    model = load(v1).learn(album("new", eel=1))
    with pytest.raises(package.InputError, match="The class would be gone"):
        model.learn({"ant": "new/eel"})
    assert "eel" not in model.learn({"ant": "new/eel"}, relabel=True, variant="x").classes


def test_swapped_folders_stop_the_update_and_are_no_gain_if_it_goes_ahead(v1):
    for name, other in (("ant", "bee"), ("bee", "ant")):
        shutil.copytree(v1.with_name("photos") / name, Path("swapped", other))
    message = refused(*learn(v1, "swapped", "v2"))
    assert "'ant' has 40 photos, and would lose 40 to 'bee'" in message
    assert ("--relabel true" in message, Path("v2").exists()) == (True, False)
    succeed(*learn(v1, "swapped", "v2", "--relabel", "true"))
    change = results(Path("v2"))["change"]["old"]
    assert change["before"] == change["after"] == results(v1)["accuracy"]


def test_a_held_out_photo_that_is_corrected_is_no_longer_held_out(v1):
    model, freed = load(v1), 0
    for file in files(v1, "ant"):
        after = model.learn({"bee": [file]})
        assert after.registry.counts()["bee"] == model.registry.counts()["bee"] + 1
        freed += len(model.index.held_out) - len(after.index.held_out)
    assert freed == (model.index.labels_of(model.index.held_out) == 0).sum() > 0


@pytest.mark.parametrize("task", [(), ("--task", 1)])
def test_the_models_own_answers_never_overrule_a_stored_label(v1, task):
    model = load(v1).learn(album("more", eel=9))
    model.save("v1.ckpt")
    shutil.copytree(v1.with_name("photos"), "more", dirs_exist_ok=True)
    rows = predict("v1.ckpt", "more", *task)
    wrong = [row for row in rows if row["label"] != Path(row["path"]).parent.name]
    outcome = succeed(*learn("v1.ckpt", "p.csv", "v2"))
    assert wrong and f"Kept the stored label of {len(wrong)} photo" in outcome.err
    assert_same_model("v2", model)
    with pytest.warns(UserWarning, match="Kept the stored label"):
        assert_same_model(model.learn("p.csv"), model)

    right = next(row for row in rows if row["label"] == Path(row["path"]).parent.name == "ant")
    right["label"] = "cat"
    save(rows)
    assert "1 correction: 1 from 'ant' to 'cat'" in succeed(*learn("v1.ckpt", "p.csv", "v3")).out


def test_new_photos_in_predicts_file_are_all_learnt_and_never_scored(v1):
    rows = predict(v1, album("inbox", ant=range(50, 80), bee=range(50, 80)))
    for row in rows[:10]:
        row["label"] = "cat"
    save(rows)
    succeed(*learn(v1, "p.csv", "v2"))
    before, after = info(v1), info("v2")
    assert sum(after["classes"].values()) == sum(before["classes"].values()) + 60
    assert results(Path("v2"))["change"]["all"]["images"] == sum(after["held_out"].values())
    assert sum(after["held_out"].values()) <= sum(before["held_out"].values()) + 2
    assert "own answers" in refused("test", "--ckpt_path", v1, "--data.root", "p.csv", *TRUST)
    assert "accuracy is not measured" in succeed(*fit("p.csv", "fresh")).out


@pytest.mark.parametrize("remaining", [0, 5])
def test_old_photos_that_are_gone_get_one_note(images, remaining):
    old = sorted(copy_classes(images, Path("a"), ["ant", "bee"], ["train"]).glob("*/*"))
    Path("a.csv").write_text("path,label\n" + "".join(f"{f},{f.parent.name}\n" for f in old))
    succeed(*folder_fit("a.csv", "v1", "--data.tasks", 1))
    for file in old[remaining:]:
        file.unlink()
    notes = succeed(*learn("v1", copy_classes(images, Path("b"), ["cat", "dog"]), "v2")).err
    assert f"Not scoring {24 - remaining} earlier photos that can no longer be read" in notes
    assert not re.search("Cannot read|Repair", notes)
