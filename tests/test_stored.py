"""Runs that earlier releases wrote must stay usable. Each was stopped in the middle of a task."""

import shutil

import pytest

from harness import TESTS, checkpoint_of, results, succeed
from rp2f.commands.preflight import Preflight
from rp2f.results.settings import decisive


@pytest.mark.parametrize("stored", sorted((TESTS / "stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_run_is_scored_and_continued(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    matrix = results(stored)["task_il"]["matrix"]
    succeed("test", "--ckpt_path", checkpoint_of(run), "--output", "results.json")
    assert results(tmp_path)["task_il"]["matrix"] == [pytest.approx(matrix[-1], abs=1.5)]
    succeed("fit", "--config", run / "config.yaml", "--run_dir", run, "--stop_after_task", 3)
    assert results(run)["task_il"]["matrix"][:-1] == matrix


def test_options_that_came_later_leave_a_stored_run_its_folder_and_its_row():
    stored = TESTS / "stored" / "format-1"
    today = Preflight("", ["--config", str(stored / "config.yaml")], runs_here=True).settings
    assert today != results(stored)["config"]
    assert decisive(today) == decisive(results(stored)["config"])
