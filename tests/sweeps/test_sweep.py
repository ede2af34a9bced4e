import csv
import os
import re
import signal
import statistics
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from harness import (
    TESTS,
    assert_same_run,
    checkpoint_of,
    finish,
    probe,
    refused,
    results,
    rp2f,
    start,
    stored_trials,
    succeed,
    tiny_fit,
    wait_for,
    write_folders,
)
from rp2f.config.settings import differences, result_settings
from rp2f.storage.config_files import shipped_configs
from rp2f.storage.results import read_results
from rp2f.sweeps.search import at_edge, points_of

RUNS = Path("study/cifar100-small")
OF_SCENARIOS = ("class-incremental.yaml", "domains.yaml", "blurry.yaml", "search-small.yaml")
STUDIES = [name for name, path in shipped_configs().items() if path.parent.name == "studies"]


def sweep(images, variants, *more, **study):
    """The command for a study whose runs are `tiny_fit`s."""
    content = {"protocol": "cifar100-small.yaml", "variants": variants} | study
    Path("study.yaml").write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
    return ["sweep", "--config", "study.yaml", *tiny_fit(images, "study", *more)[3:]]


@pytest.mark.slow
def test_a_study_killed_halfway_finishes_on_a_second_call(images, finished):
    pause = {"trainer.callbacks+": probe("AtBatch", task=2, epoch=2, action="wait")[1]}
    variants = {"plain": "finetune.yaml", "ours": pause}
    process = start(*sweep(images, variants, "--jobs", 2, seeds=[0, 1]))
    try:
        for seed in (0, 1):
            wait_for(RUNS / f"ours/seed{seed}/waiting", process)
        runs = psutil.Process(process.pid).children()
        assert "Another rp2f" in refused(*sweep(images, variants, seeds=[0, 1]))
    finally:
        process.kill()
    finish(process)
    deadline = time.monotonic() + 60
    while any(run.is_running() and run.status() != psutil.STATUS_ZOMBIE for run in runs):
        assert time.monotonic() < deadline, "A run outlived its sweep."
        time.sleep(0.05)
    assert "ours/seed1: unfinished, 1 of 3" in succeed("report", "study").out

    written = checkpoint_of(RUNS / "plain/seed0").stat().st_mtime_ns
    command = sweep(images, variants | {"ours": None}, "--jobs", 2, seeds=[0, 1])
    assert "4 runs, of which 2 finished" in succeed(*command).out
    assert checkpoint_of(RUNS / "plain/seed0").stat().st_mtime_ns == written
    assert "Continuing from task 2" in (RUNS / "ours/seed0.log").read_text()
    assert_same_run(RUNS / "ours/seed0", finished())
    assert "4 runs, of which 4 finished" in succeed(*command).out
    assert "lr: was 0.05, now 0.1" in refused(*command, "--optimizer.lr", 0.1)

    succeed("report", "study", "--output", "out")
    lines = list(csv.DictReader(Path("out/tables.csv").read_text().splitlines()))
    assert [line["method"] for line in lines] == ["plain", "ours"]
    for line in lines:
        stored = [results(RUNS / line["method"] / f"seed{seed}") for seed in (0, 1)]
        assert stored[0]["tasks"] == stored[1]["tasks"]
        a, b = (statistics.fmean(each["class_il"]["matrix"][-1]) for each in stored)
        reported = [float(line[key]) for key in ("class_il_acc", "class_il_acc_sd")]
        assert reported == pytest.approx([(a + b) / 2, abs(a - b) / 2**0.5], abs=1e-5)


@pytest.mark.slow
def test_a_failed_run_is_reported_with_its_cause_and_stops_no_other(images):
    variants = {"wild": {"method.prior_weight": 1e30}, "tame": "finetune.yaml"}
    outcome = rp2f(*sweep(images, variants, "--jobs", 1))
    assert outcome.status == 1
    assert re.search(
        r"1 of 2 runs failed.*\nwild on cifar100-small, seed 0: .*diverged", outcome.err
    )
    assert results(RUNS / "tame/seed0")["finished"]


@pytest.mark.slow
def test_sigterm_stops_the_runs_and_says_how_to_continue(images):
    process = start(*sweep(images, {"a": None}, *probe("AtBatch", task=1, epoch=2, action="wait")))
    wait_for(RUNS / "a/seed0/waiting", process)
    (run,) = psutil.Process(process.pid).children()
    process.terminate()
    outcome = finish(process)
    assert (outcome.status, "The same command" in outcome.err) == (128 + signal.SIGTERM, True)
    assert not run.is_running()


@pytest.mark.parametrize(
    ("variant", "study", "message"),
    [
        ("nowhere.yaml", {}, "bad on cifar100-small: .*nowhere.yaml"),
        ({"method.prior_wieght": 1}, {}, "bad on cifar100-small: .*prior_wieght"),
        ({"method": {"prior_weight": -1}}, {}, "bad on cifar100-small: .*prior_weight"),
        ({"data.image_size": 1}, {}, "bad on cifar100-small: .*image_size"),
        ({"seed_everything": 3}, {}, "seed_everything cannot be set"),
        (3, {}, "neither a file nor"),
        (None, {"seeds": [1, 1]}, "lists 1 twice"),
        (None, {"seeds": []}, "seeds cannot be empty"),
        (
            None,
            {"seeds": list(range(100)), "protocol": ["digits.yaml"] * 51},
            "the limit is 10,000",
        ),
        (None, {"format": 2}, "format 2"),
        (None, {"sedes": [1]}, "sedes"),
        (None, {"slurm": {"time": 14400}}, "needs quotes"),
        (None, {"slurm": {"array": "0-3"}}, "set by the sweep"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(images, variant, study, message):
    command = sweep(images, {"good": None, "bad": variant}, **study)
    assert re.search(message, refused(*command), re.DOTALL)
    assert not Path("study").exists()


def test_the_images_are_checked_before_any_run(images):
    assert "a on cifar100-small: " in refused(*sweep(images, {"a": None}, "--data.tasks", 4))
    assert not Path("study").exists()


def test_names_that_would_share_a_folder_are_refused(images):
    assert "would share" in refused(*sweep(images, {"a/b": None, "A b": None}))


@pytest.fixture
def planned(monkeypatch):
    """A sweep that checks its variants, leaves them in the returned list and runs nothing."""
    variants = []

    def nothing(self, checked, left):
        variants.extend(variant.settings for variant in checked)
        yield from ()

    monkeypatch.setattr("rp2f.sweeps.runner.Sweep._here", nothing)
    return variants


@pytest.mark.slow
def test_a_name_stays_the_text_that_it_is(images, planned):
    names = ["null", "a: b", "[x]", "--help", "${HOME}", "é $_&<", "../up", "#1", "010"]
    succeed(*sweep(images, dict.fromkeys(names)))
    assert [settings["variant"] for settings in planned] == names


def test_a_sweep_inside_a_job_of_one_task_may_give_its_runs_two_devices(
    images, planned, monkeypatch
):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    succeed(*sweep(images, {"a": None}, "--trainer.devices", 2))
    assert (planned[0]["trainer"]["devices"], os.environ["SLURM_NTASKS"]) == (2, "1")


def test_flags_beat_a_variant_which_beats_the_settings(images, planned):
    own = {"optimizer": {"lr": 0.3, "momentum": 0.1}}
    succeed(*sweep(images, {"a": None, "b": own}, settings={"optimizer.lr": 0.2}))
    chosen = [(each["optimizer"]["lr"], each["optimizer"]["momentum"]) for each in planned]
    assert chosen == [(0.2, 0.5), (0.3, 0.5)]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "additions.yaml"))
        for name in STUDIES
        if name not in ("comparison-small.yaml", *OF_SCENARIOS)
    ],
)
def test_a_shipped_study_has_distinct_variants_on_a_protocol_of_choice(name, images, planned):
    protocol = ["--protocol", "cifar100-small.yaml", "--data.root", images, "--data.tasks", 3]
    succeed("sweep", "--config", name, "--run_dir", "study", *protocol, "--data.unrelated=photos")
    assert (
        len({str([settings["method"], settings["readout"]]) for settings in planned})
        == len(planned)
        > 1
    )


@pytest.mark.slow
def test_the_small_comparison_has_the_settings_of_its_kept_runs(images, planned):
    data = ["--data.root", images, "--data.tasks", 3]
    succeed("sweep", "--config", "comparison-small.yaml", "--run_dir", "study", *data)
    shipped = {settings["variant"]: settings for settings in planned}
    runs = list((TESTS.parent / "benchmarks/results/comparison").glob("*/*/seed*"))
    assert runs
    for run in runs:
        kept = read_results(run / "results.json").config
        assert kept["data"]["root"] == "data"  # a run records the absolute path
        today = shipped[kept["variant"]] | {"data": kept["data"]}
        assert set(differences(kept, today)) <= {"seed_everything"}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A SLURM whose sbatch runs an array's elements in turn, and keeps the script."""
    scripts = {
        "sbatch": f"""
            cp "$1" {tmp_path}/submitted
            echo 7 > {tmp_path}/queue
            (for i in $(seq 0 $(sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p' "$1")); do
                export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$i SLURM_JOB_ID=7$i
                bash {tmp_path}/submitted
            done; : > {tmp_path}/queue) > /dev/null 2>&1 &
            echo Submitted batch job 7""",
        "srun": f'while [ "$1" != "{sys.executable}" ]; do shift; done; exec "$@"',
        "squeue": f"cd {tmp_path}; cat queue; ! grep -q PENDING queue || : > queue",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("rp2f.sweeps.slurm.POLL_SECONDS", 0.1)


def test_under_slurm_the_runs_are_one_array(slurm, images, finished):
    command = sweep(images, {"a": None}, seeds=[0, 1], jobs=1, slurm={"partition": "short"})
    assert "Submitted SLURM job 7" in succeed(*command).out
    options = re.findall("#SBATCH (.*)", Path("submitted").read_text())
    assert {"--array=0-1%1", "--partition=short", "--signal=USR1@600", "--requeue"} <= set(options)
    assert_same_run(RUNS / "a/seed0", finished())
    assert results(RUNS / "a/seed1")["seed"] == 1


def test_srun_is_told_the_cores_of_a_task(slurm, images):
    Path("srun").write_text("#!/bin/sh\n")
    rp2f(*sweep(images, {"a": None}, slurm={"cpus-per-task": 3}))
    assert re.search(r"^srun .*--cpus-per-task=3 ", Path("submitted").read_text(), re.M)


def test_jobs_that_are_still_queued_are_not_submitted_again(slurm, images):
    Path("queue").write_text("7_0 PENDING")
    outcome = rp2f(*sweep(images, {"a": None}, slurm={}))
    assert (outcome.status, "It never started" in outcome.err) == (1, True)
    assert not Path("submitted").exists()


@pytest.fixture
def in_process(monkeypatch):
    """Runs the jobs here, which spares each its imports."""

    def run_here(jobs, shares):
        for job in jobs:
            outcome = rp2f(*job.command("rp2f")[3:])
            with job.open_log() as log:
                log.write(outcome.err.encode())
            yield job, ""

    monkeypatch.setattr("rp2f.sweeps.runner.run_here", run_here)


@pytest.mark.slow
def test_a_grids_winner_is_chosen_on_validation_images_and_runs_with_all_seeds(images, in_process):
    rates = [1e-9, 0.05, 1e30]
    variants = {"plain": [{"readouts": ["native"]}, {"grid": {"optimizer": {"lr": rates}}}]}
    search = {"validation": 0.3, "tasks": 2, "by": "task_il"}
    command = sweep(
        images,
        variants,
        "--data.batch_size",
        4,
        "--trainer.max_epochs",
        3,
        seeds=[4, 5],
        orders=[1, 2],
        search=search,
    )
    out = succeed(*command).out
    assert "1e+30: diverged" in out
    trials = [results(file.parent) for file in Path("study/.search").rglob("results.json")]
    assert {(t["split"], t["seed"], len(t["scored"])) for t in trials} == {("validation", 4, 2)}
    scores = {t["config"]["optimizer"]["lr"]: f"{t['task_il']['acc']:.2f}" for t in trials}
    table = list(csv.DictReader(Path("study/search.csv").read_text().splitlines()))
    assert [row["task_il_acc"] for row in table] == [scores[1e-9], scores[0.05], ""]
    assert float(scores[0.05]) > float(scores[1e-9]) and "takes optimizer.lr=0.05.\n" in out
    for seed, order in ((4, 1), (5, 2)):
        final = results(RUNS / f"plain/seed{seed}")
        assert (final["split"], final["config"]["optimizer"]["lr"]) == ("test", 0.05)
        assert final["config"]["data"]["class_order_seed"] == order
    assert "3 runs, of which 3 finished" in succeed(*command).out
    report = succeed("report", "study").out
    assert re.search(r"^plain +2 ", report, re.M) and "validation" not in report


def test_grids_multiply_and_their_edges_are_named():
    points = [*points_of("", [{"a": [0, 1]}, [{"b": [1, 2, 3]}, {"c": "x"}]])]
    assert points[:4] == [*({"a": 0, "b": b} for b in (1, 2, 3)), {"a": 0, "c": "x"}]
    assert [at_edge(points[index], points) for index in (1, 2, 5)] == [[], ["b"], ["a"]]


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"grid": {"optimizer.lr": []}}, "its grid is empty"),
        ({"grid": {"optimizer.lr": [1, 1]}}, "optimizer.lr=1 twice"),
        ({"grid": {"optimizer.lr": [1, -1]}}, "optimizer.lr=-1: optimizer.lr must be above 0"),
        ({"grid": {"seed_everything": [1, 2]}}, "seed_everything cannot be set"),
        ({"grid": {name: [*range(100)] for name in "abcdef"}}, "the grid's size"),
        ({"grid": {"optimizer.lr": [1]}, "search": {"validation": 0}}, "search.validation"),
        ({"seeds": [0, 1], "orders": [0]}, "one class order for each"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(images, study, message):
    assert message in refused(*sweep(images, {"a": None}, **study))
    assert not Path("study").exists()


@pytest.mark.slow
def test_the_shipped_search_holds_every_stored_setting(images, monkeypatch):
    tried = []
    monkeypatch.setattr(
        "rp2f.sweeps.runner.Sweep._complete",
        lambda _, checked, __: sys.exit(tried.extend(checked)),
    )
    with pytest.raises(SystemExit):
        rp2f("sweep", "--config", "search-small.yaml", "--run_dir", "study", "--data.root", images)
    settings = [(each.settings["variant"], result_settings(each.settings)) for each in tried]
    for row in stored_trials():
        own = row["setting"]
        assert any(name == row["method"] and each | own == each for name, each in settings), row


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_SCENARIOS[:3])
def test_each_scenarios_study_gives_its_table_in_two_commands(name, images, in_process):
    root, small = images, ["--backbone=ResNet", "--backbone.depth=8", "--backbone.width=4"]
    small += ["--data.batch_size=8", "--trainer.max_epochs=1", "--data.stages=2", "--seeds=[0,1]"]
    if name == "domains.yaml":
        root = Path("domains")
        for shade in (0, 1):
            write_folders(root / f"shade {shade}", seed=shade)
    elif name == "class-incremental.yaml":
        small += ["--data.first_task=4", "--data.tasks=2"]
    succeed("sweep", "--config", name, "--run_dir", "study", "--data.root", root, *small)
    succeed("report", "study", "--output", "out")
    lines = list(csv.DictReader(Path("out/tables.csv").read_text().splitlines()))
    variants = yaml.safe_load(shipped_configs()[name].read_bytes())["variants"]
    assert sorted((line["method"], line["seeds"]) for line in lines) == [
        (v, "2") for v in sorted(variants)
    ]
    assert len({line["protocol"] for line in lines}) == 1


def test_a_mistyped_option_of_a_sweep_is_named(images):
    assert "Unknown option sedes" in refused(*sweep(images, {"a": None}, "--sedes", 3))
    assert "--seeds" in refused(*sweep(images, {"a": None}, "--seed_everything", 3))
