"""Labels in a CSV file, as spreadsheets save them."""

from pathlib import Path

import pytest

from albums import TRUST, album, assert_same_model, edit, fit, info, learn
from harness import refused, results, succeed
from rp2f.data.table import read_table
from rp2f.errors import InputError

CLEAN = "path,label\nin/a.png,crème\nin/b.png,=owl\n"
EXPECTED = {"crème": ["in/a.png"], "=owl": ["in/b.png"]}


@pytest.fixture(autouse=True)
def _photos(_isolated):
    Path("in").mkdir()
    for name in ("a", "b"):
        Path(f"in/{name}.png").touch()


def read(content, known=(), file="labels.csv"):
    Path(file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path(file), ("path", "label"), known)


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
    ],
)
def test_each_way_of_saving_gives_the_same_labels(content):
    assert read(content) == (EXPECTED, 0)


def test_rows_without_a_label_are_counted():
    assert read(CLEAN + "in/c.png,\nin/d.png\nin/e.png,#N/A\n") == (EXPECTED, 3)


def test_a_number_that_a_spreadsheet_rewrote_is_still_its_class():
    assert [*read("path,label\nin/a.png,7\nin/b.png,8\n", ["007", "1"])[0]] == ["007", "8"]


def test_accents_that_excel_garbled_are_still_their_class_and_file():
    Path("in/é.png").touch()
    garbled = "path,label\nin/é.png,crème\n".encode().decode("cp1252")
    assert read(garbled, ["crème"]) == ({"crème": ["in/é.png"]}, 0)


def test_paths_are_relative_to_whichever_place_holds_them():
    assert read(CLEAN, file="in/labels.csv") == (EXPECTED, 0)
    assert read(CLEAN.replace("in/", ""), file="in/labels.csv") == (EXPECTED, 0)
    Path("a.png").touch()
    assert read(CLEAN.replace("in/", ""), file="in/labels.csv") == (EXPECTED, 0)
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
    header, first, *rest = Path("week.csv").read_text().splitlines()
    assert "'=ant" in "".join(rest)
    path, task, _, confidence = first.split(",")
    Path("week.csv").write_text("\n".join([header, f"{path},{task},Cat,{confidence}", *rest]))
    succeed(*learn("v1", "week.csv", "v2"))
    counts = info("v2")["classes"]
    assert ([*counts], sum(counts.values())) == (["=ant", "bee", "Cat"], 68)
