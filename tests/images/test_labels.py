"""Labels are text: spellings, folders that are no classes, and classes that look hidden."""

from pathlib import Path

import pytest

import rp2f as package
from harness import refused, succeed
from photo_sets import FIXED, TRUST, album, edit, fit, info, learn, load, merge, photo


def table(file, **counts):
    """Make this many images for each label, of a different kind for each."""
    kinds = {label: f"kind {label.encode().hex()}" for label in counts}
    album("photos", **{kinds[label]: count for label, count in counts.items()})
    rows = [f"{f},{label}" for label in counts for f in Path("photos", kinds[label]).iterdir()]
    Path(file).write_text("\n".join(["path,label", *rows]))
    return file


def photos(**counts):
    return {kind: [photo(kind, n) for n in range(count)] for kind, count in counts.items()}


def test_a_rare_spelling_is_a_slip_and_that_is_said():
    outcome = succeed(*fit(table("a.csv", Owl=9, owl=2, tit=3), "v1", "--data.holdout", 0))
    assert "Took 'owl' for a slip of 'Owl', in 2 photos" in outcome.err
    assert info("v1")["classes"] == {"Owl": 11, "tit": 3}
    with pytest.warns(UserWarning, match="Took 'owl' for a slip"):
        assert package.fit(photos(Owl=9, owl=2, tit=3), **FIXED).classes == ["Owl", "tit"]


def test_two_common_spellings_are_refused_by_name():
    message = refused(*fit(table("a.csv", A=8, a=2, B=3, b=3), "v1"))
    assert "'A' (8) and 'a' (2), 'B' (3) and 'b' (3)" in message
    assert "--data.case_sensitive true" in message
    with pytest.raises(package.InputError, match="read alike"):
        package.fit(photos(A=3, a=3, B=3), **FIXED)


def test_a_model_remembers_that_case_matters():
    succeed(*fit(table("a.csv", A=3, a=3, B=3), "v1", "--data.case_sensitive", "true"))
    succeed(*learn("v1", table("b.csv", b=3), "v2"))
    assert load("v2").classes == ["A", "B", "a", "b"]
    assert load("v1").learn(photos(b=3)).classes == ["A", "B", "a", "b"]
    succeed(*edit("v2", "v3", "--remove", "a", "--rename", "b", "c"))
    assert load("v3").learn(photos(A=1, B=1)).registry.counts() == {"A": 4, "B": 4, "c": 3}
    succeed(*fit(table("c.csv", C=3, D=3), "site"))
    succeed(*merge("v4", "site", "v3"))
    assert load("v4").learn(photos(d=1)).classes == ["C", "D", "A", "B", "c", "d"]
    command = ["test", "--ckpt_path", "v1", "--data.root", table("d.csv", A=5, b=3), *TRUST]
    assert "with the 3 photos of classes" in succeed(*command).out
    assert "lacks" not in succeed(*command, "--data.case_sensitive", "false").out


def test_another_case_of_a_known_class_is_said():
    model = package.fit(photos(Owl=3, tit=3), **FIXED)
    with pytest.warns(UserWarning, match="Took 'owl' for 'Owl'"):
        assert model.learn(photos(owl=1)).classes == ["Owl", "tit"]


@pytest.mark.parametrize("name", ["unlabelled", "_Unlabeled", "nan", "no label"])
def test_a_folder_for_photos_without_a_label_is_no_class(name):
    root = album("photos", ant=3, bee=3, **{name: 2})
    assert f"Left out 2 photos under {name!r}" in succeed(*fit(root, "v1")).err
    assert load("v1").classes == ["ant", "bee"]
    with pytest.warns(UserWarning, match="stands for no label"):
        assert load("v1").learn(photos(cat=1, **{name: 2})).classes == ["ant", "bee", "cat"]
    succeed(*learn("v1", root, "v2", "--data.layout", "classes"))
    assert load("v2").classes[-1] == name


def test_a_folder_with_a_dot_is_a_class_or_is_named():
    root = album("photos", ant=3, bee=3, cat=3, dog=3)
    for name, dotted in {"bee": ".308", "cat": ".NET", "dog": ".thumbnails"}.items():
        (root / name).rename(root / dotted)
    (root / "ant" / ".001.png").write_bytes(b"half of a copy")
    notes = succeed(*fit(root, "v1")).err
    assert load("v1").classes == [".308", "ant"]
    assert "the hidden '.NET' in" in notes


def test_folders_whose_labels_are_in_a_table_beside_them_point_to_it():
    files = sorted(album("train", batch0=4, batch1=4).glob("*/*"))
    rows = [f"{f.relative_to('train')},{['red', 'blue'][n % 2]}" for n, f in enumerate(files)]
    Path("train/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    assert "train/metadata.csv, and not in the folders' names" in refused(*fit("train", "v1"))
    succeed(*fit("train/metadata.csv", "v1"))
    assert info("v1")["classes"] == {"blue": 4, "red": 4}
    Path("train/metadata.csv").write_text(f"path,label\n{files[0]},batch0")
    succeed(*fit("train", "v2"))
