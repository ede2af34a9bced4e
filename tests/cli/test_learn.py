import shutil
from pathlib import Path

import pytest
import torch

from harness import (
    CLASSES,
    METHODS,
    checkpoint_of,
    copy_classes,
    folder_fit,
    methods_but,
    probe,
    refused,
    results,
    rp2f,
    succeed,
    tensors,
)
from photo_sets import album


def learn(old, root, run_dir, *more):
    source = checkpoint_of(Path(old))
    return ["learn", "--ckpt_path", source, "--data.root", root, "--run_dir", run_dir, *more]


def assert_same_weights(one, other):
    heads = ("readouts.native", "readouts.fitted.heads", "readouts.fitted.gaussians.weight")
    for part in ("method.", *heads, "statistics.sums", "statistics.products"):
        torch.testing.assert_close(tensors(one, part), tensors(other, part), rtol=0, atol=0)


@pytest.fixture(scope="module")
def flat(images, tmp_path_factory):
    """Two flat folders, `old` and `new`, and the run `v1` on the first."""
    folder = tmp_path_factory.mktemp("flat")
    copy_classes(images, folder / "new", CLASSES[2:], ["train"])
    old = copy_classes(images, folder / "old", CLASSES[:2], ["train"])
    succeed(*folder_fit(old, folder / "v1", "--data.tasks", 1))
    return folder


@pytest.mark.parametrize("method", methods_but("joint", "mind", quick=["rp2f"]))
def test_learning_without_the_old_images_matches_a_run_that_had_the_task(images, tmp_path, method):
    succeed(*folder_fit(images, whole := tmp_path / "whole", *METHODS[method]))
    old = copy_classes(images, tmp_path / "old", CLASSES[:4])
    succeed(*folder_fit(old, "v1", *METHODS[method], "--data.tasks", 2))
    shutil.rmtree(old)
    before = checkpoint_of(tmp_path / "v1").read_bytes()
    outcome = succeed(*learn("v1", copy_classes(images, tmp_path / "new", CLASSES[4:]), "v2"))

    assert checkpoint_of(tmp_path / "v1").read_bytes() == before
    assert_same_weights(tmp_path / "v2", whole)
    assert ("Not measured" in outcome.err) == ("fitted" not in results(Path("v2"))["readouts"])
    for key in ("task_il", "class_il"):
        *early, last = results(whole)[key]["matrix"]
        matrix = [*early, [None, None, last[-1]]]
        scores = results(tmp_path / "v2")[key]
        assert [scores[name] for name in ("matrix", "acc", "bwt")] == [matrix, None, None]


def test_old_tasks_are_scored_while_their_held_out_images_remain(flat, images, tmp_path):
    succeed(*learn(flat / "v1", flat / "new", "v2", "--data.tasks", 2))
    succeed(*folder_fit(images / "train", "whole"))
    assert_same_weights(tmp_path / "v2", tmp_path / "whole")
    for key in ("tasks", "task_il", "class_il"):
        assert results(tmp_path / "v2")[key] == results(tmp_path / "whole")[key]


def test_new_options_win_and_the_run_continues_and_repeats(flat, tmp_path):
    options = ["--optimizer.lr", 0.01, "--method.warm_head", "false"]
    command = learn(flat / "v1", flat / "new", "v2", *options)
    assert rp2f(*command, *probe("AtBatch", task=2, epoch=2, action="SIGTERM")).status
    assert "Continuing from task 2" in succeed(*command).out
    config = results(tmp_path / "v2")["config"]
    assert (config["optimizer"]["lr"], config["optimizer"]["momentum"]) == (0.01, 0.5)
    assert config["method"]["init_args"]["warm_head"] is False
    succeed("learn", "--config", "v2/config.yaml", "--run_dir", "again")
    assert_same_weights(tmp_path / "again", tmp_path / "v2")


@pytest.mark.parametrize(
    ("root", "options", "words"),
    [
        ("new", "--data.tasks [[yak]]", "lacks: 'yak'"),
        ("absent", "", "absent does not exist"),
        ("new", "--backbone.width 8", "backbone.width: was 4, now 8"),
        ("new", "--config finetune.yaml", "method.class_path"),
        ("new", "--readout.gaussian_head false", "readout.gaussian_head"),
        ("new", "--readouts [native]", "readouts"),
        ("new", "--method.importance.estimator fisher", "method.importance.estimator"),
        ("new", "--data.image_size 16", "data.image_size"),
    ],
)
def test_what_cannot_be_learnt_is_refused(flat, root, options, words):
    assert words in refused(*learn(flat / "v1", flat / root, "v2", *options.split()))
    assert not Path("v2").exists()


def test_unsuitable_checkpoints_and_folders_are_refused(flat, finished, images):
    assert "would be overwritten" in refused(*learn(flat / "v1", flat / "new", flat / "v1"))
    for method in ("joint", "mind"):
        assert f"{method} cannot learn more" in refused(
            *learn(finished(method), album("other", gnu=4, hen=4), "v2")
        )
    assert "data.root is needed" in refused("learn", "--ckpt_path", checkpoint_of(flat / "v1"))
    rp2f(*folder_fit(images, "cut", *probe("AtBatch", task=1, epoch=2, action="SIGTERM")))
    assert "middle of task 1" in refused(*learn("cut", flat / "new", "v2"))


def test_a_training_folder_is_scored_only_on_its_held_out_images(flat, tmp_path):
    moved = shutil.copytree(flat / "old", tmp_path / "moved")
    command = ["test", "--ckpt_path", checkpoint_of(flat / "v1"), "--output", "results.json"]
    assert "that the model learnt" in succeed(*command, "--data.root", moved).err
    assert results(tmp_path)["task_il"] == results(flat / "v1")["task_il"]
    assert "no test images of any class" in refused(*command[:3], "--data.root", flat / "new")
