"""A large first task, new domains, and a stream without boundaries."""

import csv
import shutil
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from PIL import Image

import probes
from harness import (
    BOTH,
    CLASSES,
    METHODS,
    assert_same_run,
    cases,
    class_image,
    copy_classes,
    finish,
    finish_despite_interruptions,
    folder_fit,
    opened,
    predicted,
    probe,
    refused,
    results,
    snapshot,
    start,
    succeed,
    tensors,
    tiny_fit,
)
from rp2f.config.options import DataOptions
from rp2f.data.scenarios import blurry_stages
from rp2f.index.tasks import split_classes
from rp2f.methods import RP2F
from rp2f.readouts.fitted import FittedReadout

STREAM = ("--data.scenario", "blurry", "--data.window", 16, "--data.score_every", 30)
FIXED = ("--config", "frozen.yaml", "--backbone", "probes.Fixed")
slow = pytest.mark.slow
# The order that PyCIL (Zhou et al., 2023) logs for seed 1993, which is iCaRL's.
PYCIL = [
    68, 56, 78, 8, 23, 84, 90, 65, 74, 76, 40, 89, 3, 92, 55, 9, 26, 80, 43, 38, 58, 70, 77, 1, 85,
    19, 17, 50, 28, 53, 13, 81, 45, 82, 6, 59, 83, 16, 15, 44, 91, 41, 72, 60, 79, 52, 20, 10, 31,
    54, 37, 95, 14, 71, 96, 98, 97, 2, 64, 66, 42, 22, 35, 86, 24, 34, 87, 21, 99, 0, 88, 27, 18,
    94, 11, 12, 47, 25, 30, 46, 62, 69, 36, 61, 7, 63, 75, 5, 32, 4, 51, 48, 73, 93, 39, 67, 29, 49,
    57, 33,
]  # fmt: skip


@pytest.mark.parametrize(("tasks", "step"), [(6, 10), (11, 5)])
def test_b50_in_pycils_order(tasks, step):
    later = [PYCIL[first : first + step] for first in range(50, 100, step)]
    assert split_classes(range(100), tasks, 1993, first=50) == [PYCIL[:50], *later]


def test_top5_counts_the_images_whose_label_is_among_five_answers(images, finished):
    rows = predicted(finished("finetune"), images / "test", "--top_k", 5)
    hits = [Path(row["path"]).parent.name in row.values() for row in rows]
    assert results(finished("finetune"))["class_il"]["top5"] == pytest.approx(100 * fmean(hits))
    assert not all(hits)


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    """The same colours under three lights. The first domain lacks a class."""
    root, rng = tmp_path_factory.mktemp("domains"), np.random.default_rng(0)
    for domain, light in (("day", 1), ("dusk", 0.6), ("night", 0.3)):
        for label, name in [*enumerate(CLASSES[:4])][domain == "day" :]:
            for split, count in (("train", 6), ("test", 4)):
                (folder := root / domain / split / name).mkdir(parents=True)
                for index in range(count):
                    pixels = (np.array(class_image(label, rng)) * light).astype(np.uint8)
                    Image.fromarray(pixels).save(folder / f"{index}.png")
    return root


def by_domain(root, run_dir, *more):
    return folder_fit(root, run_dir, "--data.scenario", "domains", *more)


def test_each_cell_is_a_domains_accuracy_with_no_domain_given(domains):
    command = by_domain(domains, "run", *METHODS["finetune"], "--data.class_order_seed", 0)
    for learnt in (2, 3):
        out = succeed(*command, "--stop_after_task", learnt).out
        found = results(Path("run"))
        assert found["domains"] == ["night", "dusk", "day"] and "1 night, 2 dusk" in out
        for cell, name in zip(found["class_il"]["matrix"][-1], found["domains"], strict=False):
            rows = predicted(Path("run"), domains / name / "test")
            assert cell == pytest.approx(100 * fmean(r["label"] in r["path"] for r in rows))
    assert found["scored"][-1] == [16, 16, 12] and len(opened(Path("run")).method.heads) == 1
    assert "of 44 test images" in succeed("test", "--ckpt_path", "run").out
    assert "BWT  average  forgetting" in succeed("report", "run").out


def test_a_lesson_holds_one_domain_alone(domains):
    probes.Batches.seen.clear()
    succeed(
        *by_domain(
            domains, "run", *METHODS["finetune"], "--data.crop_padding", 0, *probe("Batches")
        )
    )
    lights = [float(batch.images.max()) for batch in probes.Batches.seen]
    assert [round(light / 0.98, 1) for light in lights] == [1] * 6 + [0.6] * 6 + [0.3] * 6


@pytest.mark.parametrize("scenario", ["domains", "blurry"])
def test_a_frozen_encoder_ends_as_if_it_had_had_all_images_at_once(domains, tmp_path, scenario):
    for file in domains.glob("*/*/*/*.png"):
        domain, split, name, own = file.relative_to(domains).parts
        (tmp_path / "all" / split / name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "all" / split / name / f"{domain}{own}")
    succeed(*folder_fit("all", "once", *FIXED, "--data.tasks", 1))
    staged = (
        [domains, "run", "--data.scenario", scenario]
        if scenario == "domains"
        else ["all", "run", *STREAM]
    )
    succeed(*folder_fit(*staged, *FIXED))
    one, other = (predicted(Path(run), "all/test", "--trust=probes") for run in ("once", "run"))
    for a, b in zip(one, other, strict=True):
        assert (a["label"], float(a["confidence"])) == (
            b["label"],
            pytest.approx(float(b["confidence"]), abs=1e-3),
        )


OF_DOMAINS = "rp2f rp2f-paper er er-ace derpp clser si oewc joint rp2f-adapters"


@pytest.mark.parametrize("method", cases(OF_DOMAINS.split(), quick=["joint"]))
def test_domains_resume_exactly(domains, method):
    succeed(*by_domain(domains, "whole", *METHODS[method]))
    finish_despite_interruptions(by_domain(domains, "cut", *METHODS[method]), Path("cut"))
    assert_same_run(Path("whole"), Path("cut"))


def test_an_image_that_moves_to_another_domain_is_noticed(domains, tmp_path):
    root = shutil.copytree(domains, tmp_path / "domains")
    succeed(*by_domain(root, "run", *FIXED, "--stop_after_task", 1))
    (root / "dusk/train/cat/0.png").rename(root / "night/train/cat/moved.png")
    assert "images by domain: was" in refused(*by_domain(root, "run", *FIXED))


def test_a_model_of_domains_learns_new_classes(domains, images, tmp_path):
    succeed(*by_domain(domains, "v1", "--data.tasks", "[[night], [day]]"))
    new = copy_classes(images, tmp_path / "new", CLASSES[4:])
    succeed("learn", "--ckpt_path", "v1", "--data.root", new, "--run_dir", "v2")
    assert opened(Path("v2")).tasks == [CLASSES[:4], CLASSES[4:]]
    assert results(Path("v2"))["scored"][-1] == [28, 7]


@pytest.mark.parametrize("seed", range(3))
def test_the_stream_is_si_blurry(seed):
    labels = np.repeat(np.arange(40), 200)
    stages = blurry_stages(labels, DataOptions("digits", class_order_seed=seed))
    assert sorted(np.concatenate(stages)) == [*range(8000)] and len({*map(len, stages)}) > 2
    counts = np.array([np.bincount(labels[stage], minlength=40) for stage in stages])
    within_one = (counts > 0).sum(axis=0) == 1
    assert within_one.sum() == 20 and counts[:, within_one].any(axis=1).all() and len(stages) == 5
    assert (200 - counts[:, ~within_one].max(axis=0)).sum() == 400
    assert all((np.diff(labels[stage]) < 0).any() for stage in stages)


def test_a_stream_is_seen_once_in_order_and_scored_as_it_passes(images):
    probes.Batches.seen.clear()
    succeed(*tiny_fit(images, "run", *STREAM, *METHODS["finetune"], *probe("Batches")))
    labels, found = np.repeat(np.arange(6), 12), results(Path("run"))
    stream = labels[np.concatenate(blurry_stages(labels, DataOptions("digits")))]
    seen = torch.cat([batch.labels for batch in probes.Batches.seen]).tolist()
    assert [found["tasks"][0][label] for label in seen] == [CLASSES[label] for label in stream]
    (passed, shares), scores = zip(*found["class_il"]["running"], strict=True), found["class_il"]
    assert (passed, shares[-1]) == ((32, 64, 72), scores["acc"])
    assert scores["auc"] == pytest.approx(np.average(shares, weights=[32, 32, 8]))
    succeed("report", "run", "--output", "out")
    (line,) = csv.DictReader(Path("out/tables.csv").read_text().splitlines())
    assert float(line["class_il_auc"]) == pytest.approx(scores["auc"], abs=1e-5)
    assert len([*Path("out").glob("*-running.png")]) == 1


@pytest.mark.parametrize(
    "method", ["rp2f", *(pytest.param(m, marks=slow) for m in ("er", "er-ace", "derpp"))]
)
def test_a_stream_resumes_exactly(images, method):
    options = [*STREAM, *METHODS[method], *["--method.period", 2] * (method == "rp2f")]
    options += BOTH
    succeed(*tiny_fit(images, "whole", *options))
    finish_despite_interruptions(tiny_fit(images, "cut", *options), Path("cut"))
    assert_same_run(Path("whole"), Path("cut"))


def test_in_a_stream_the_extractor_is_the_learners_weighted_mean_at_the_last_period(
    images, tmp_path
):
    stem, name = "stem.0.weight", "stem/0/weight"
    states = []

    def keep(method, lesson):
        states.append(
            (
                method.learner.get_parameter(stem).double(),
                method.new_importance.get_buffer(name).double(),
            )
        )
        end_task(method, lesson)

    end_task = RP2F.end_task
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RP2F, "end_task", keep)
        succeed(*tiny_fit(images, "run", *STREAM, "--method.period", 4))
    assert len(states) == 5 and all(not a[0].equal(b[0]) for a, b in pairwise(states))
    expected = sum(w * f for w, f in states[:4]) / sum(f for _, f in states[:4])
    found = tensors(Path("run"), "method.extractor")[f"method.extractor.{stem}"]
    torch.testing.assert_close(found, expected.float())


def test_a_streams_drift_map_is_that_of_all_windows_since_the_change(images, monkeypatch):
    """The encoder changes after windows 1 and 3 of five."""
    windows, states, end_task = [], [], FittedReadout.end_task

    def keep(readout, network, lesson, data):
        end_task(readout, network, lesson, data)
        windows.append((lesson.normalise(lesson.images), lesson.labels))
        states.append(snapshot(network.extractor) | readout.statistics.read())

    monkeypatch.setattr(FittedReadout, "end_task", keep)
    plain = ("--data.crop_padding", 0, "--data.flip", "false")
    succeed(*folder_fit(images, "run", *STREAM, *plain, "--method.period", 3))
    model = opened(Path("run"))

    @torch.no_grad()
    def features(part, state):
        inputs = torch.cat([inputs for inputs, _ in part])
        return model.fitted.features(model.method, inputs, state).double()

    x, y = features(windows[2:], states[0]), features(windows[2:], states[-1])
    pull = 2 / len(windows[2][1].unique()) * x.var(dim=0, correction=0).sum()
    prior = pull.sqrt() * torch.eye(x.shape[1])
    solved = torch.linalg.lstsq(torch.cat([x, prior]), torch.cat([y, prior])).solution
    rows = torch.cat([features(windows[:2], states[0]) @ solved, y])
    labels = torch.nn.functional.one_hot(torch.cat([labels for _, labels in windows])).double()
    found = model.statistics
    torch.testing.assert_close(found.moments.sums, labels.T @ rows, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(found.moments.products, rows.T @ rows, rtol=1e-4, atol=1e-4)
    kept = found.features_of(model.index.sample().keys)
    assert torch.cdist(kept.double(), rows).amin(dim=1).max() < 1e-3
    assert not tensors(Path("run"), "readouts.fitted.drift")


@slow
@pytest.mark.parametrize("scenario", ["domains", "blurry"])
def test_two_processes_learn_each_scenario(domains, images, scenario):
    command = (
        by_domain(domains, "run") if scenario == "domains" else tiny_fit(images, "run", *STREAM)
    )
    assert finish(start(*command, "--trainer.devices", 2)).status == 0
    assert sum(results(Path("run"))["scored"][-1]) == (44 if scenario == "domains" else 21)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data.first_task 3", "data.tasks is 3 and data.first_task 3, but a task needs"),
        ("--data.first_task 4 --data.tasks 1", "data.first_task needs"),
        (
            "--data.scenario blurry --config lwf",
            "lwf cannot learn data.scenario blurry: it needs to be told",
        ),
        ("--data.scenario blurry --config rp2f-paper", "where tasks end"),
        (
            "--data.scenario domains --data.dataset folders --config icarl",
            "new classes in each task",
        ),
        ("--data.scenario blurry --config frozen --readouts [native]", "a head for each task"),
        ("--data.scenario blurry --data.window 9", "two batches of 8"),
        ("--data.scenario blurry --lr_scheduler ConstantLR", "a stream has none"),
        ("--data.scenario domains", "DOMAIN/CLASS"),
        ("--data.scenario domains --data.dataset folders", "DOMAIN/CLASS"),
    ],
)
def test_what_a_scenario_cannot_do_is_refused_with_the_reason(images, options, message):
    assert message in refused(*tiny_fit(images, "run", *options.split()))
    assert not Path("run").exists()
