"""Runs that earlier releases wrote must stay usable.

Each has the predictions that its release made on `stored/images`, which are from the UCI digits.
`stored/inverted` has their negatives, as a second domain.
"""

import csv
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from harness import (
    CLASSES,
    TESTS,
    cases,
    checkpoint_of,
    copy_classes,
    predicted,
    probe,
    refused,
    results,
    saved,
    settings_of,
    succeed,
)
from rp2f.cli.fit import RunCLI
from rp2f.config.settings import differences, result_settings
from rp2f.storage.checkpoint import read_checkpoint
from rp2f.storage.results import read_results
from rp2f.sweeps.study import Study

STORED = TESTS / "stored"
BETWEEN_TASKS = [
    path.name
    for path in sorted(STORED.glob("format-*"))
    if not read_checkpoint(checkpoint_of(path)).model.mid_task
]


def every_run(pattern):
    """Parameters for each stored run that has a file of this pattern."""
    names = [path.relative_to(STORED).parts[0] for path in STORED.glob(pattern)]
    return pytest.mark.parametrize("name", sorted(names))


@pytest.fixture(autouse=True)
def _beside_their_images(_isolated):
    shutil.copytree(STORED / "images", "images")


def copied(name):
    return Path(shutil.copytree(STORED / name, "run"))


def assert_predicts_as_stored(name, table, *options):
    def with_numbers(rows):
        numbers = ("confidence", "familiarity")
        return [{k: float(v) if k in numbers else v for k, v in row.items()} for row in rows]

    with (STORED / name / table).open(encoding="utf-8") as file:
        expected = with_numbers(csv.DictReader(file))
    found = with_numbers(predicted(STORED / name, "images", *options))
    assert found == [pytest.approx(row, abs=2e-3) for row in expected]


@every_run("format-*")
@pytest.mark.parametrize(("table", "task"), [("predictions", ()), ("task-1", ("--task", 1))])
def test_a_stored_model_predicts_as_it_did(name, table, task):
    assert_predicts_as_stored(name, f"{table}.csv", *task)


@every_run("format-*/reject.csv")
def test_a_stored_model_rejects_as_it_did(name):
    assert_predicts_as_stored(name, "reject.csv", "--reject", 0.2)


@pytest.mark.parametrize(("name", "tasks"), [("format-2-mid-task", 5), ("format-2-domains", 2)])
def test_an_unfinished_run_of_format_2_is_finished(name, tasks):
    shutil.copytree("images", "domains/plain")
    shutil.copytree(STORED / "inverted", "domains/inverted")
    run, (first_row,) = copied(name), results(STORED / name)["class_il"]["matrix"]
    assert "Continuing" in succeed("fit", "--config", run / "config.yaml", "--run_dir", run).out
    matrix = results(run)["class_il"]["matrix"]
    assert (results(run)["finished"], len(matrix), matrix[0]) == (True, tasks, first_row)


def test_a_stored_stream_is_complete_and_scores_as_it_did(tmp_path):
    run, was = copied("format-2-stream"), results(STORED / "format-2-stream")
    command = ["fit", "--config", run / "config.yaml", "--run_dir", run]
    assert "Nothing to train" in succeed(*command).out
    assert results(run)["class_il"] == was["class_il"]
    succeed("test", "--ckpt_path", run, "--output", "results.json")
    assert results(tmp_path)["accuracy"] == pytest.approx(was["accuracy"], abs=0.5)


def test_a_stored_model_remembers_its_edits():
    for name in ("2", "4"):
        shutil.copytree(STORED / "inverted" / str(int(name) // 4), Path("new", name))
    stored = STORED / "format-2-edited-and-merged"
    outcome = succeed("learn", "--ckpt_path", stored, "--data.root", "new", "--run_dir", "v2")
    assert "10 of 'two'" in outcome.out and "removed '4'" in outcome.err


@every_run("format-1*")
def test_a_stored_run_is_scored_and_continued(name, tmp_path):
    run, matrix = copied(name), results(STORED / name)["task_il"]["matrix"]
    succeed("test", "--ckpt_path", checkpoint_of(run), "--output", "results.json")
    assert results(tmp_path)["task_il"]["matrix"] == [pytest.approx(matrix[-1], abs=1.5)]
    command = ["fit", "--config", run / "config.yaml", "--run_dir", run, "--stop_after_task"]
    for _ in range(2):
        succeed(*command, len(matrix) + 1)
    assert results(run)["task_il"]["matrix"][:-1] == matrix
    assert results(run)["scored"][:-1] == [None] * len(matrix)
    assert results(run)["releases"][0] == "0.1.0"
    assert min(results(run)["task_il"]["matrix"][-1]) >= min(*matrix[-1], 75) - 25


@pytest.mark.parametrize("name", cases(BETWEEN_TASKS, quick=BETWEEN_TASKS[::4]))
def test_a_stored_model_learns_new_classes(name, images, tmp_path):
    new = copy_classes(images, tmp_path / "new", CLASSES[:2])
    succeed(
        "learn", "--ckpt_path", checkpoint_of(STORED / name), "--data.root", new, "--run_dir", "v2"
    )
    assert results(tmp_path / "v2")["tasks"][-1] == CLASSES[:2]
    row = results(tmp_path / "v2")["class_il"]["matrix"][-1]
    assert None not in (row if name.startswith("format-1") else row[-1:])  # some photos are gone


def test_without_digests_only_the_held_out_images_of_a_training_folder_count(tmp_path):
    command = ["test", "--ckpt_path", checkpoint_of(STORED / "format-1-frozen"), "--data.root"]
    succeed(*command, shutil.copytree("images", "moved"), "--output", "results.json")
    assert results(tmp_path)["scored"] == [[4]]


def test_without_digests_renamed_copies_are_known_while_the_training_folder_remains(tmp_path):
    for file in list(Path(shutil.copytree("images", "copies")).glob("*/*")):
        file.rename(file.with_stem(f"copy of {file.stem}"))
    command = ["test", "--ckpt_path", checkpoint_of(STORED / "format-1-frozen"), "--data.root"]
    succeed(*command, "copies", "--output", "results.json")
    assert results(tmp_path)["scored"] == [[4]]
    shutil.rmtree("images")
    assert "did not record" in succeed(*command, "copies").err


def test_a_stored_run_notices_what_it_can():
    command = ["fit", "--config", "run/config.yaml", "--run_dir", copied("format-1-frozen")]
    assert "probes.Shrink" in refused(*command, *probe("Shrink"))
    shutil.copy("images/0/0.png", "images/0/00.png")
    assert "other classes or images" in refused(*command)


def test_stored_scores_keep_their_definition_and_say_so():
    run = copied("format-1-default")
    out = succeed(
        "fit", "--config", run / "config.yaml", "--run_dir", run, "--stop_after_task", 2
    ).out
    assert "a mean over tasks" in out
    now, was = (results(each)["class_il"] for each in (run, STORED / "format-1-default"))
    assert ({key: now[key] for key in was}, now["top5"]) == (was, None)


@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("format-1-default", 1),
        ("format-1", (288 / 64) ** 1.5),
        ("format-1-paper", (288 / 1024) ** 1.5),
    ],
)
def test_stored_importance_is_brought_to_todays_scale(name, scale):
    """A task of the digits has about 288 images, which was the size of the larger batches."""
    was, now = saved(STORED / name)["state_dict"], read_checkpoint(checkpoint_of(STORED / name))
    floor, key = now.model.learnt * 1e-6, "old_importance.stem/0/weight"
    expected = (was[f"method.{key}"] - floor) * scale
    torch.testing.assert_close(
        now.tensors[f"method.{key}"] - floor, expected, rtol=0.01, atol=1e-11
    )
    assert (now.tensors["method.old_importance.stem/1/weight"] == now.model.learnt).all()


@every_run("format-*/config.yaml")
def test_a_stored_config_gives_the_settings_of_its_results(name):
    was, args = (
        read_results(STORED / name / "results.json").config,
        [f"--config={STORED / name}/config.yaml"],
    )
    if "ckpt_path" in was:  # its parent is not stored, and it has the parent's settings itself
        was["ckpt_path"] = str(checkpoint_of(STORED / name))
        command = RunCLI([*args, "--ckpt_path", was["ckpt_path"]], learns=True)
    else:
        command = RunCLI(args)
    assert not differences(was, command.run_config.settings)


def test_the_same_command_finds_the_folder_that_an_earlier_release_named():
    folder = shutil.copytree(STORED / "format-1-default", Path("runs/digits-rp2f-seed0-0ab1c2"))
    out = succeed("fit", "--config", folder / "config.yaml", "--stop_after_task", 3).out
    assert f"Continuing from task 3 in {folder}" in out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("method: {init_args: {solve_head: true}}", {"readout.l2": 1e-4}),
        ("method: {solve_head: 1e-2}", {"readout.l2": 0.01, "readout.solve_head": True}),
        ("method.init_args.gaussian_head: false", {"readout.gaussian_head": False}),
        ("method.wide_features: true", {"readout.grids": [2, 2]}),
        ("method.wide_features: fine", {"readout.grids": None, "readout.wide_features": True}),
        (
            "method: {class_path: SI, init_args: {task_statistics: true}}",
            {"readout.task_statistics": True},
        ),
        ("tuned: {rp2f: {realign_heads: false}}", {"readout.realign_heads": False}),
    ],
)
def test_a_hand_written_config_has_its_options_moved(text, expected):
    Path("own.yaml").write_text(text)
    files = ["digits.yaml", "own.yaml", *["rp2f.yaml"] * ("tuned" in text)]
    settings = settings_of(*(f"--config={file}" for file in files))
    assert {key: result_settings(settings)[key] for key in expected} == expected


def test_a_stored_study_has_its_options_moved():
    study = Study("digits.yaml", {"plain": {"method.solve_head": False}}, 0, None, [], [])
    (job,) = study.repeats(*study.entries(), {}, Path())
    assert job.settings["readout"]["solve_head"] is False


def test_a_stored_config_with_listed_tasks_keeps_their_order():
    mark, _, text = (STORED / "format-1" / "config.yaml").read_text().partition("\n")
    config = yaml.safe_load(text)
    config["data"] |= {"tasks": [["3", "2"], ["1", "0"]], "class_order_seed": 7}
    Path("config.yaml").write_text(f"{mark}\n{yaml.safe_dump(config)}")
    succeed("fit", "--config", "config.yaml", "--run_dir", "run", "--stop_after_task", 1)
    assert results(Path("run"))["tasks"] == [["3", "2"], ["1", "0"]]
