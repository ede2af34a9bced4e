"""Labels in a CSV file, as spreadsheets save them."""

import re
from pathlib import Path

import pytest

from harness import refused, results, succeed
from photo_sets import TRUST, album, assert_same_model, edit, fit, info, learn
from rp2f.config.options import DataOptions
from rp2f.errors import InputError
from rp2f.images.csv_labels import read_table
from rp2f.index.reader import ImageReader

CLEAN = "path,label\nin/a.png,crème\nin/b.png,=owl\n"
EXPECTED = {"crème": ["in/a.png"], "=owl": ["in/b.png"]}


@pytest.fixture(autouse=True)
def _photos(_isolated):
    Path("in").mkdir()
    for name in ("a", "b"):
        Path(f"in/{name}.png").touch()


def read(content, known=(), file="labels.csv", **options):
    Path(file).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(
        Path(file), DataOptions("folders", **options), known, (reader := ImageReader()).warn
    )
    return table.train, " ".join(reader.warnings())


def rows(*labels):
    return "path,label\n" + "".join(f'in/a.png,"{label}"\n' for label in labels)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'Birds, week 3\n\n Label ,PATH,,\n"crème ", in\\a.png,,\n,,,\n\'=owl,./in/b.png,,\n\n',
        "path;task;label;confidence\nin/a.png;1;cre\u0300me;0,93\nin/b.png;1;'=owl;0,5",
        "path,label\nin/a.png,crème\npath,label\nin/b.png,=owl\n",
        "path,label,note\nin/a.png,crème,sharp\npath,label\nin/b.png,=owl\n",
    ],
)
def test_each_way_of_saving_gives_the_same_labels(content):
    assert read(content) == (EXPECTED, "")


@pytest.mark.parametrize(
    "mark",
    ["#N/A", "#NV", "#Н/Д", "#WERT!", "#¡REF!", "nan", "NULL", "None", "NA", "Unlabeled"],  # noqa: RUF001
)
def test_rows_without_a_label_are_counted_and_a_mark_is_named(mark):
    files, said = read(CLEAN + f"in/c.png,\nin/d.png\nin/e.png,{mark}\n")
    assert (files, "3 rows without a label" in said, repr(mark) in said) == (EXPECTED, True, True)
    assert [*read(rows(mark), [mark])[0]] == [*read(rows(f"'{mark}"))[0]] == [mark]


@pytest.mark.parametrize(
    "label", ["none", "unknown", "#1", "#tag", "Nan", "tench, Tinca tinca", "[sic]", "'t Hooft"]
)
def test_a_name_that_only_resembles_a_mark_or_a_list_is_a_class(label):
    assert read(rows(label, "tench")) == ({label: ["in/a.png"], "tench": ["in/a.png"]}, "")


@pytest.mark.parametrize(
    "cell",
    ['{""choices"": [""red"", ""blue""]}', "['red', 'owl']", "red, blue", "red;owl", "red|blue"],
)
def test_a_row_with_several_labels_is_named_and_left_out(cell):
    files, said = read(rows("red", "['blue']", "blue") + f'both.png,"{cell}"\n')
    assert {name: len(own) for name, own in files.items()} == {"red": 1, "blue": 2}
    assert "several labels in labels.csv: both.png (line 5)" in said


@pytest.mark.parametrize(
    ("known", "saved"),
    [
        *(("007", "7"), ("1.10", "1.1"), ("1,50", "1,5"), ("2.0", "2"), (".308", "0.308")),
        *(("1-2", "2-Jan"), ("1/2", "01-Feb"), ("MARCH1", "1-Mar"), ("2024-01-02", "1/2/2024")),
    ],
)
def test_what_a_spreadsheet_rewrote_is_still_its_class_and_that_is_said(known, saved):
    files, said = read(rows(saved, "8"), [known, "9"])
    assert ([*files], f"Took {saved!r} for the class {known!r}" in said) == ([known, "8"], True)


@pytest.mark.parametrize(
    ("known", "labels"),
    [("1.1", ["1.10"]), ("1", ["1,000"]), ("1,000", ["1"]), ("7", ["007"]), ("007", ["007", "7"])],
)
def test_what_no_spreadsheet_rewrote_is_a_new_class(known, labels):
    assert [*read(rows(*labels), [known])[0]] == labels


@pytest.mark.parametrize(
    ("known", "label", "words"),
    [
        (["7310865004703"], "7.31087E+12", "dropped digits"),
        ([], "7,31087E+12", "dropped digits"),
        ([], "2-Jan", "turned into a date"),
        (["1-2", "2-1"], "2-Jan", "any of the classes '1-2', '2-1'"),
        (["crème"], "crÃ¨me", "'crÃ¨me' is 'crème', garbled"),
        (["crème"], "cr√®me", "is 'crème', garbled"),
        (["蜂"], "?", "no row with a label"),
        (["crème"], "cr?me", "is 'crème', garbled"),
        ([], "crÃ¨me", "is 'crème', garbled"),
    ],
)
def test_what_a_spreadsheet_has_spoilt_is_refused_by_name(known, label, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read(rows(label), known)


def test_an_apostrophe_keeps_a_label_as_it_stands():
    assert [*read(rows("'2-Jan", "'7", "'1E+10"), ["007"])[0]] == ["2-Jan", "7", "1E+10"]


@pytest.mark.parametrize(
    "path", ["a", "a.png", "/data/upload/in/a.png", r"C:\Users\me\in\a.png", "http://h/in/%61.png"]
)
def test_a_row_finds_its_file_under_the_folder_of_images(path):
    Path("in/a.json").touch()
    assert read(f"path,label\n{path},owl", images=".")[0] == {"owl": ["in/a.png"]}
    Path("in/in").mkdir()
    Path("in/in/a.png").touch(), Path("in/a.jpg").touch()
    if path != "a.png":
        with pytest.raises(InputError, match=r"line 2: .* could be any of"):
            read(f"path,label\n{path},owl", images="in")


def test_a_table_whose_images_are_elsewhere_points_to_the_option():
    with pytest.raises(InputError, match=r"such as 'a'\. Pass --data\.images"):
        read("id,label\na,owl\nb,tit", columns=["id", "label"])


def test_one_hot_columns_are_labels_and_none_is_taken_alone():
    table = "filename, blue, red\nin/a.png, 0, 1\nin/b.png, 1, 0\n"
    assert read(table) == ({"red": ["in/a.png"], "blue": ["in/b.png"]}, "")
    assert "c.png (line 4)" in read(table + "c.png, 1, 1")[1]
    with pytest.raises(InputError, match="'blue', 'red' are one-hot columns"):
        read(table, columns=["filename", "red"])


def test_paths_are_relative_to_whichever_place_holds_them():
    assert read(CLEAN, file="in/labels.csv") == (EXPECTED, "")
    assert read(CLEAN.replace("in/", ""), file="in/labels.csv") == (EXPECTED, "")
    Path("a.png").touch()
    assert read(CLEAN.replace("in/", ""), file="in/labels.csv") == (EXPECTED, "")
    with pytest.raises(InputError, match=r"line 2: a\.png could be"):
        read("path,label\na.png,owl\n", file="in/labels.csv")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.encode("cp1252"), r"\(line 2\).*Save a table as CSV UTF-8"),
        ("file,species\nin/a.png,owl\n", "begins with 'file,species'.*--data.columns"),
        ("", "no columns called"),
        ("path,label\n", "no row with a label"),
        ("path,label,label\nin/a.png,owl,tit\n", "two columns are called 'label'"),
        ("path,label\nin/a.png,owl, barn\n", "line 2 has more cells"),
        ('path,label\nin/a.png,"owl\nin/b.png,tit\n', "line 2 is not valid CSV"),
        ("path,label\nin/a.png,owl\0\n", "characters that print"),
        ("path,label,split\nin/a.png,owl,train\nin/b.png,owl,tset", "line 3: the split 'tset'"),
        ("path,label\n,owl\n", "line 2 has the label 'owl', and no path"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_table_is_fitted_and_scored_as_its_folder_is():
    files = sorted(album("photos", ant=20, bee=20).glob("*/*"))
    Path("own.csv").write_text("1,2\n" + "".join(f"{f.parent.name},{f}\n" for f in files))
    succeed(*fit("own.csv", "table", "--data.columns", 2, 1))
    succeed(*fit("photos", "folder"))
    assert_same_model("table", "folder")
    for root in ([], ["--data.root", "own.csv", "--data.columns", 2, 1]):
        output = ["--output", "results.json", "--overwrite", "true"]
        succeed("test", "--ckpt_path", "table", *TRUST, *root, *output)
        assert results(Path())["scored"] == results(Path("folder"))["scored"]
    assert "Nothing to train" in succeed("fit", "--config=table/config.yaml", "--run_dir=table").out
    files[0].unlink()
    assert str(files[0]) in refused(*fit("own.csv", "again", "--data.columns", 2, 1))


def test_predict_correct_and_learn_are_a_loop():
    succeed(*fit(album("photos", ant=30, bee=30), "v0", "--data.holdout", 0))
    succeed(*edit("v0", "v1", "--rename", "ant", "=ant"))
    album("-inbox", ant=range(40, 44), bee=range(40, 44))
    succeed("predict", "--ckpt_path", "v1", "--images=-inbox", *TRUST, "--output", "week.csv")
    header, first, *rest = Path("week.csv").read_text("utf-8-sig").splitlines()
    assert "'=ant" in "".join(rest)
    path, task, _, confidence = first.split(",")
    Path("week.csv").write_text("\n".join([header, f"{path},{task},Cat,{confidence}", *rest]))
    succeed(*learn("v1", "week.csv", "v2"))
    counts = info("v2")["classes"]
    assert ([*counts], sum(counts.values())) == (["=ant", "bee", "Cat"], 68)


def test_an_export_is_fitted_scored_and_learnt_with_its_folder_of_images_and_its_split():
    files = sorted(album("upload", ant=9, bee=9, cat=4).glob("*/*"))
    lines = [f"{f.stem},{f.parent.name},{'test' if f.stem[-1] in '01' else 'train'}" for f in files]
    Path("first.csv").write_text("\n".join(["id,label,split", *lines[:18]]))
    Path("later.csv").write_text("\n".join(["id,label,split", *lines[18:]]))
    options = ["--data.columns", "id", "label", "--data.images", "upload"]
    assert "of 4 test images" in succeed(*fit("first.csv", "v1", *options)).out
    succeed(*learn("v1", "later.csv", "v2", *options))
    assert info("v2")["classes"] == {"ant": 7, "bee": 7, "cat": 2}
    command = ["test", "--ckpt_path", "v2", *TRUST]
    assert "of 6 test images" in succeed(*command).out
    assert "of 2 test images" in succeed(*command, "--data.root", "later.csv", *options).out
