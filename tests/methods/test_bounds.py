from pathlib import Path

import torch

from harness import (
    assert_same_run,
    changed,
    checkpoint_of,
    curves,
    refused,
    results,
    saved,
    snapshot,
    succeed,
    tiny_fit,
)
from photo_sets import album
from rp2f.methods import Joint


def test_finetuning_changes_the_extractor_but_no_old_head(images, tmp_path):
    command = tiny_fit(images, tmp_path, "--config", "finetune.yaml")
    states = []
    for task in (1, 2):
        succeed(*command, "--optimizer.weight_decay", 0.1, "--stop_after_task", task)
        states.append(saved(tmp_path)["state_dict"])
    same = {name for name in states[0] if torch.equal(states[0][name], states[1][name])}
    assert same == {"method.heads.tasks.0.weight", "method.heads.tasks.0.bias"}


def test_frozen_keeps_the_extractor_that_the_first_task_left(images, finished, tmp_path):
    succeed(*tiny_fit(images, tmp_path, "--config", "frozen.yaml", "--stop_after_task", 1))
    early, late = saved(tmp_path)["state_dict"], saved(finished("frozen"))["state_dict"]
    moved = {n.split(".")[2] for n in early if "readouts." in n and not early[n].equal(late[n])}
    assert moved == {"heads", "gaussians"}
    assert all(torch.equal(early[name], late[name]) for name in early if "method." in name)
    assert results(finished("frozen"))["task_il"]["bwt"] == 0
    assert [step for step, _ in curves(finished("frozen"))["task_il/acc"]] == [6, 6, 6]


def test_joint_on_one_task_is_finetuning(images, tmp_path):
    for name in ("joint", "finetune"):
        succeed(*tiny_fit(images, tmp_path / name, "--config", f"{name}.yaml", "--data.tasks", 1))
    assert_same_run(tmp_path / "joint", tmp_path / "finetune")


def test_joint_writes_the_last_row_alone(finished):
    scores = results(finished("joint"))["class_il"]
    assert [len(row) for row in scores["matrix"]] == [3]
    assert scores["bwt"] is None


def test_joint_on_prefixes_starts_afresh_for_each_and_fills_the_matrix(images, monkeypatch):
    starts, begin_task = [], Joint.begin_task

    def watched(method, lesson):
        before = snapshot(method.heads)
        begin_task(method, lesson)
        starts.append((lesson.classes, snapshot(method.extractor), changed(before, method.heads)))

    monkeypatch.setattr(Joint, "begin_task", watched)
    command = tiny_fit(images, "run", "--config", "joint.yaml", "--method.prefixes", "true")
    succeed(*command, "--stop_after_task", 2)
    succeed(*command)
    assert [(classes, len(reset)) for classes, _, reset in starts] == [(2, 0), (4, 4), (6, 6)]
    for _, extractor, _ in starts[1:]:
        torch.testing.assert_close(extractor, starts[0][1], rtol=0, atol=0)
    assert [len(row) for row in results(Path("run"))["class_il"]["matrix"]] == [1, 2, 3]
    learn = ["learn", "--ckpt_path", checkpoint_of(Path("run")), "--data.root", "new"]
    album("new", gnu=4, hen=4)
    assert "cannot learn more" in refused(*learn)
