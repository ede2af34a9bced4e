import torch

from harness import assert_same_run, results, saved, succeed, tiny_fit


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
    moved = {name.split(".")[1] for name in early if not torch.equal(early[name], late[name])}
    assert moved == {"gaussians"}
    assert results(finished("frozen"))["task_il"]["bwt"] == 0


def test_joint_on_one_task_is_finetuning(images, tmp_path):
    for name in ("joint", "finetune"):
        succeed(*tiny_fit(images, tmp_path / name, "--config", f"{name}.yaml", "--data.tasks", 1))
    assert_same_run(tmp_path / "joint", tmp_path / "finetune")


def test_joint_writes_the_last_row_alone(finished):
    scores = results(finished("joint"))["class_il"]
    assert [len(row) for row in scores["matrix"]] == [3]
    assert scores["bwt"] is None
