import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from PIL import Image

from harness import BOTH, METHODS, refused, results, rp2f, succeed, tiny_fit

TWO_TASKS = [["a", "b"], ["c", "d"]]


def run(folder, matrix, *, seed=0, method="rp2f", class_il=None, config=None, **more):
    """A results.json with the keys that scripts of other people may be expected to write."""
    content = {
        "format": 1,
        "method": method,
        "seed": seed,
        "tasks": TWO_TASKS,
        "task_il": {"matrix": matrix},
        "class_il": {"matrix": class_il or matrix},
        "seconds": 10.0 + seed,
        "config": {"protocol": "toy", "data": {"dataset": "digits"}} | (config or {}),
    }
    Path("runs", folder).mkdir(parents=True)
    Path("runs", folder, "results.json").write_text(json.dumps(content | more))


def rows(*more):
    """The CSV file's rows, and what was printed."""
    out = succeed("report", "runs", "--output", "out", *more).out
    with Path("out/tables.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)), out


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("rp2f.reports.figures.draw_all", lambda protocols: [])


def test_means_deviations_and_forgetting_ratio_match_a_hand_calculation(no_figures):
    run("a", [[90], [80, 60]], seed=0, class_il=[[90], [25, 55]], stored_numbers=2_500_000)
    run("b", [[90], [84, 60]], seed=1, class_il=[[90], [50, 55]], stored_numbers=2_500_000)
    run("c", [[90], [94, 60]], seed=2, class_il=[[90], [75, 55]], stored_numbers=2_500_000)
    run("j0", [[99, 99]], seed=0, method="joint", class_il=[[70, 80]])
    run("j1", [[99, 99]], seed=1, method="joint", class_il=[[80, 90]])
    (joint, ours), out = rows()
    # ACC 70, 72, 77 and BWT -10, -6, 4. Chance is 25 and joint training has 75 and 85, so the
    # ratios are the means of -1 and -0.5, of -0.5 and -0.5, and of 0 and -0.5.
    expected = {
        "seeds": 3,
        "task_il_acc": 73,
        "task_il_acc_sd": ((9 + 1 + 16) / 2) ** 0.5,
        "task_il_bwt": -4,
        "task_il_bwt_sd": ((36 + 4 + 64) / 2) ** 0.5,
        "class_il_acc": 52.5,
        "class_il_acc_sd": 12.5,
        "class_il_bwt": -40,
        "forgetting_ratio": -0.5,
        "forgetting_ratio_sd": 0.25,
        "seconds": 11,
        "stored_numbers": 2_500_000,
    }
    assert {key: float(ours[key]) for key in expected} == pytest.approx(expected)
    assert (joint["task_il_bwt"], float(joint["forgetting_ratio"])) == ("", 0)
    assert re.search(r"rp2f +3 +73.00 ± 3.61 +-4.00 ± 7.21 .* 11 ± 1 +2.50", out)
    assert "| rp2f | 3 | 73.00 ± 3.61 |" in Path("out/tables.md").read_text(encoding="utf-8")
    assert r"rp2f & $3$ & $73.00 \pm 3.61$" in Path("out/tables.tex").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "tables"),
    [
        ({"config": {"trainer": {"max_epochs": 9}}}, 2),
        ({"config": {"data": {"dataset": "digits", "first_task": 2}}}, 2),
        ({"config": {"backbone": {"init_args": {"width": 4}}}}, 2),
        ({"tasks": [["a", "c"], ["b", "d"]]}, 2),
        ({"split": "validation"}, 2),
        ({"batch_statistics": True}, 2),
        ({"config": {"optimizer": {"lr": 0.5}}}, 1),
        ({"config": {"trainer": {"precision": "bf16-mixed"}}}, 1),
    ],
)
def test_runs_with_other_settings_are_never_averaged(change, tables, no_figures):
    run("a", [[90], [80, 60]])
    run("b", [[90], [20, 20]], seed=1, **change)
    lines, _ = rows()
    assert sorted(float(line["task_il_acc"]) for line in lines) == [20, 70]
    assert len({line["protocol"] for line in lines}) == tables
    assert len({(line["protocol"], line["method"]) for line in lines}) == 2
    assert {line["task_il_acc_sd"] for line in lines} == {""}


def ordered(seed, tasks):
    return {"config": {"data": {"dataset": "digits", "class_order_seed": seed}}, "tasks": tasks}


def test_class_orders_pool_as_repeats_and_each_has_its_own_joint_run(no_figures):
    other = ordered(1, [["d", "a"], ["b", "c"]])
    run("a", [[90], [80, 60]], class_il=[[90], [50, 50]])
    run("b", [[90], [20, 20]], class_il=[[90], [40, 40]], **other)
    run("ja", [[99, 99]], method="joint", class_il=[[75, 75]])
    (_, ours), out = rows()
    assert (ours["seeds"], float(ours["task_il_acc"]), ours["forgetting_ratio"]) == ("2", 45, "")
    assert "did not all run in the same orders" in out
    run("jb", [[99, 99]], method="joint", class_il=[[85, 85]], **other)
    (_, ours), out = rows()
    assert float(ours["forgetting_ratio"]) == pytest.approx((-25 / 50 - 45 / 60) / 2)
    assert "differ in their order too" in out


def test_latex_marks_the_best_rival_in_each_column(no_figures):
    run("a", [[90], [80, 60]], method="one")
    run("b", [[70], [65, 75]], method="two", seed=1)
    run("j", [[99, 99]], method="joint")
    (_, one, _), _ = rows()
    assert (float(one["class_il_average"]), float(one["class_il_forgetting"])) == (80, 10)
    lines = Path("out/tables.tex").read_text(encoding="utf-8").splitlines()
    bold = {x.split()[0]: re.findall(r"mathbf\{(.+?)\}", x) for x in lines if " & $" in x}
    assert bold == {
        "joint": [],
        "one": ["70.00", "70.00", "80.00", "-0.392", "10"],
        "two": ["70.00", "-5.00", "70.00", "-5.00", "5.00", "-0.392"],
    }


def test_where_the_data_lay_does_not_separate_runs(no_figures):
    run("a", [[90], [80, 60]])
    run("b", [[90], [80, 60]], seed=1, config={"data": {"dataset": "digits", "root": "there"}})
    assert [line["seeds"] for line in rows()[0]] == ["2"]


def test_unfinished_and_repeated_runs_are_listed_and_not_counted(finished, no_figures):
    run("a", [[90], [80, 60]])
    run("copy", [[90], [80, 60]])
    run("half", [[10]], seed=1)
    Path("runs/new").mkdir()
    Path("runs/new/config.yaml").write_bytes((finished() / "config.yaml").read_bytes())
    (line,), out = rows("runs/a")
    assert (line["seeds"], float(line["task_il_acc"])) == ("1", 70)
    for note in ("half: unfinished, 1 of 2", "new: unfinished, no task", "copy: the same settings"):
        assert note in out
    assert "no finished run" in refused("report", "runs/half")
    assert "does not exist" in refused("report", "nowhere")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:40], "line 1"),
        (lambda text: "[]", "does not hold"),
        (lambda text: text.replace("80", "NaN"), "Expected `float` >= 0"),
        (lambda text: text.replace("80", '"80"'), "does not hold"),
        (lambda text: text.replace("80, ", "", 1), "impossible"),
        (lambda text: text.replace("seed", "Seed"), "lacks 'seed'"),
        (
            lambda text: text.replace('"seed": 1', '"seed": "1"'),
            "Expected `int`, got `str` - at `$.seed`",
        ),
        (lambda text: text.replace('"format": 1', '"format": 99'), "a newer rp2f"),
    ],
)
def test_a_damaged_file_is_named_and_the_rest_is_still_reported(damage, cause):
    run("a", [[90], [80, 60]])
    run("b", [[90], [80, 20]], seed=1)
    path = Path("runs/b/results.json")
    path.write_text(damage(path.read_text()))
    outcome = rp2f("report", "runs")
    assert (outcome.status, str(path) in outcome.out, "70.00" in outcome.out) == (2, True, True)
    assert cause in outcome.out


def test_the_average_weighs_data_sets_equally(no_figures):
    run("a", [[90], [80, 60]])
    assert "two or more data sets" in refused("report", "runs", "--average")
    other = {"protocol": "big", "data": {"dataset": "cifar10"}}
    run("b0", [[90], [20, 20]], config=other)
    run("b1", [[90], [40, 40]], config=other, seed=1)
    run("only-here", [[90], [40, 40]], config=other, method="finetune")
    lines = [line for line in rows("--average")[0] if line["protocol"].startswith("Average")]
    assert [(line["method"], float(line["task_il_acc"])) for line in lines] == [("rp2f", 50)]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_every_format_is_written_without_torch_and_names_stay_text():
    name = r"=a_b & <script> $\oops$ | 5%"
    for index, weight in enumerate([0, 1e-7, 1e-6]):
        config = {"variant": f"{name}{index}", "method": {"init_args": {"prior_weight": weight}}}
        run(f"{index}", [[90], [80, 60]], config=config, singular_values=[3.0, 1.0, 0.0])
    code = "import sys, rp2f.cli as c; assert not c.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "report", "runs", "--output", "out"]
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""

    def text(file):
        return Path("out", file).read_text(encoding="utf-8")

    assert f"'{name}0" in text("tables.csv")
    assert r"=a\_b &amp; &lt;script&gt; \$\\oops\$ \| 5%0" in text("tables.md")
    escaped = r"=a\_b \& \ensuremath{<}script\ensuremath{>} \${\textbackslash}oops\$ \textbar{} 5\%"
    assert f"{escaped}0" in text("tables.tex")
    page = Page(text("report.html"))
    assert f"{name}0" in page.texts
    assert "script" not in dict(page.tags)

    kinds = [f"{key}-{k}" for key in ("task_il", "class_il") for k in ("mean", "tasks", "matrix")]
    names = [f"toy-{kind}" for kind in [*kinds, "singular-values", "class_il-old-new", "cost"]]
    names.append("rp2f-on-toy-method-prior_weight")
    for figure in names:
        with Image.open(f"out/{figure}.png") as picture:
            assert picture.convert("L").getextrema() == (0, 255)
        assert Path(f"out/{figure}.pdf").read_bytes().startswith(b"%PDF")
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source[:15] for source in sources] == ["data:image/png;"] * len(names)


@pytest.mark.parametrize(
    ("name", "spelt"),
    [
        ("λ ≤ 1", r"\ensuremath{\lambda} \ensuremath{\leq} 1"),  # pdflatex stops at these signs
        ("[a] *b", "{[}a] {*}b"),
        ("a---b!`", r"a-{}-{}-b!\textasciigrave{}"),
    ],
)
def test_latex_prints_a_name_as_it_was_typed(name, spelt, no_figures):
    run("a", [[90], [80, 60]], config={"variant": name})
    rows()
    assert f"\n{spelt} & $1$" in Path("out/tables.tex").read_text(encoding="utf-8")


def test_a_real_run_is_read_as_it_was_written(finished, no_figures):
    Path("runs").symlink_to(finished())
    (line,), stored = rows()[0], results(finished())
    assert float(line["class_il_bwt"]) == pytest.approx(stored["class_il"]["bwt"], abs=1e-6)
    assert float(line["stored_numbers"]) == stored["stored_numbers"]


def test_each_readout_gets_its_columns_and_a_dash_where_it_was_not_scored(images, no_figures):
    succeed(*tiny_fit(images, "runs/a", *METHODS["finetune"], *BOTH))
    succeed(*tiny_fit(images, "runs/b", *METHODS["eft"]))
    (eft, finetune), out = rows()
    for name, scores in results(Path("runs/a"))["readouts"].items():
        assert float(finetune[f"{name}_class_il_acc"]) == pytest.approx(scores["class_il"]["acc"])
    assert (eft["native_task_il_acc"], eft["fitted_task_il_acc"]) == (eft["task_il_acc"], "")
    assert "Class-IL ACC, fitted" in out
    assert re.search(r"^eft +1( +\S+){7}( +-){7} ", out, re.M)


def test_a_table_says_when_its_rows_have_different_readouts(finished):
    out = succeed("report", finished(), finished("finetune")).out
    assert "Only rp2f: the fitted read-out" in out


def test_todays_format_needs_every_key(finished):
    stored = results(finished())
    del stored["scored"]
    Path("results.json").write_text(json.dumps(stored))
    assert "lacks 'scored'" in refused("report", "results.json")
