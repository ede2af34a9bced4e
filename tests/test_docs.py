"""The manual agrees with the stored results, and with itself."""

import re
from collections import defaultdict
from statistics import fmean

import pytest
import yaml

from benchmarks import tables
from harness import TESTS, stored_trials
from rp2f.cli import COMMANDS, main

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_stored_results(page):
    assert tables.with_tables(text(page)) == text(page), "run `make tables`"
    altered = re.sub(r"(<!-- table: .*\n\n)\|", r"\1| other |", text(page))
    assert tables.with_tables(altered) == text(page) != altered


def test_no_table_of_results_is_written_by_hand():
    before_tables = re.findall(r"(.*)\n\n\|", text(ROOT / "docs" / "results.md"))
    assert before_tables and all(line.startswith("<!-- table: ") for line in before_tables)


def test_a_table_appears_once_it_has_results(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    page = "<!-- table: forms paper -->\n\n<!-- table: gpu_speed -->\n"
    assert tables.with_tables(page) == page
    (tmp_path / "gpu-speed.csv").write_text("Comparison,Ratio\nloop,2\n")
    table = "| Comparison | Ratio |\n| --- | --: |\n| loop | 2 |\n"
    assert tables.with_tables(page) == f"{page}\n{table}"


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", text(ROOT / "README.md")))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_every_command_with_its_options(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    reference = text(ROOT / "docs" / "commands.md")
    assert f"## `{command}`" in reference
    # Groups of options, such as --data.*, are left to --help and to the pages on their topics.
    options = re.findall(r"^  (--\w+)[ \n](?!CONFIG)", capsys.readouterr().out, re.M)
    assert options and [each for each in options if f"`{each}" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", text(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor


def test_the_small_protocol_has_the_winners_of_its_search():
    tuned = yaml.safe_load(text(ROOT / "configs/protocols/cifar100-small.yaml"))["tuned"]
    study = yaml.safe_load(text(ROOT / "configs/studies/comparison-small.yaml"))["variants"]
    trials = defaultdict(list)
    for row in stored_trials():
        for statistics, column in enumerate(("task_il_acc", "with_task_statistics")):
            trials[row["method"]].append((float(row[column] or 0), row["setting"], statistics))
    assert len(trials) == 18
    for name, own in trials.items():
        _, best, statistics = max(own, key=lambda trial: trial[0])
        given = {f"method.{key}": value for key, value in tuned.get(name, {}).items()}
        used = given | (study[name][1] if isinstance(study[name], list) else {})
        assert used | best == used, name
        assert used.get("method.readout", {}).get("task_statistics", False) == statistics, name


@pytest.mark.parametrize("readout", ["native", "fitted"])
def test_the_best_six_have_three_seeds(readout):
    rivals = [runs for name, runs in tables.runs_of("comparison").items() if name != "joint"]
    scored = [runs for runs in rivals if readout in runs[0].readouts]
    scored.sort(key=lambda runs: fmean(run.acc("task_il", readout=readout) for run in runs))
    assert [len(runs) for runs in scored[-6:]] == [3] * 6
