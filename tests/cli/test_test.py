import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from harness import (
    checkpoint_of,
    methods_but,
    opened,
    probe,
    results,
    rp2f,
    saved,
    succeed,
    tiny_fit,
)

QUICK = ("rp2f", "rp2f-paper", "finetune", "frozen", "joint", "icarl", "eft", "muc-mas", "ranpac")


def scored(run_dir, *options):
    output = ["--output", "o.json", "--overwrite", "true"]
    outcome = succeed("test", "--ckpt_path", checkpoint_of(run_dir), *output, *options)
    return json.loads(Path("o.json").read_text()), outcome


@pytest.mark.parametrize("method", methods_but(quick=QUICK))
def test_the_checkpoint_reproduces_the_last_row_at_any_batch_size(finished, method):
    trained = results(finished(method))
    for size in (1, 100):
        tested, _ = scored(finished(method), "--data.eval_batch_size", size)
        assert (tested["method"], tested["tasks"]) == (method, trained["tasks"])
        for key in ("task_il", "class_il"):
            last_row = trained[key]["matrix"][-1:]
            expected = {"matrix": last_row, "acc": trained[key]["acc"], "bwt": None}
            assert {name: tested[key][name] for name in expected} == expected
        assert tested["class_il"]["top5"] == trained["class_il"]["top5"]


@pytest.mark.parametrize("method", methods_but(quick=QUICK))
def test_the_matrices_equal_a_count_image_by_image(images, finished, method):
    model = opened(finished(method))
    for task, names in enumerate(model.tasks):
        told = untold = 0
        for label, name in enumerate(names):
            for file in (images / "test" / name).iterdir():
                image = torch.tensor(np.array(Image.open(file))).permute(2, 0, 1)[None] / 255
                told += model(image, task + 1).argmax().item() == label
                untold += model(image).argmax().item() == 2 * task + label
        assert results(finished(method))["task_il"]["matrix"][-1][task] == 100 * told / 7
        assert results(finished(method))["class_il"]["matrix"][-1][task] == 100 * untold / 7


def test_batch_statistics_are_opt_in_and_marked(finished):
    plain, outcome = scored(finished("finetune"))
    assert plain["batch_statistics"] is False
    assert "STATISTICS" not in outcome.out
    marked, outcome = scored(finished("finetune"), "--batch_statistics")
    assert marked["batch_statistics"] is True
    assert "TEST-BATCH STATISTICS" in outcome.out
    assert marked["task_il"] != plain["task_il"]


def test_a_task_without_images_is_not_measured(images, finished, tmp_path):
    for name in ("cat", "dog", "eel", "fox"):
        shutil.copytree(images / "test" / name, tmp_path / "test" / name)
    tested, outcome = scored(finished(), "--data.root", tmp_path)
    row = results(finished())["task_il"]["matrix"][-1]
    assert (tested["task_il"]["matrix"], tested["task_il"]["acc"]) == ([[None, *row[1:]]], None)
    assert "'ant', 'bee'" in outcome.err


def test_in_the_middle_of_a_task_the_finished_ones_score_as_they_did(images, tmp_path):
    rp2f(*tiny_fit(images, tmp_path, *probe("AtBatch", task=3, epoch=2, action="SIGTERM")))
    tested, outcome = scored(tmp_path)
    assert "middle of task 3" in outcome.err
    for key in ("task_il", "class_il"):
        assert tested[key]["matrix"] == results(tmp_path)[key]["matrix"][-1:]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_unusable_checkpoints_are_named(finished):
    newer = saved(finished())
    newer["rp2f"]["format"] += 1
    torch.save(newer, "newer.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(Payload(), "code.ckpt")
    for path, words in {
        "absent.ckpt": "absent.ckpt does not exist",
        "newer.ckpt": "needs a newer rp2f",
        "foreign.ckpt": "not an rp2f checkpoint",
        "code.ckpt": "not an rp2f checkpoint",
        finished() / "tensorboard": "checkpoints/last.ckpt does not exist",
    }.items():
        outcome = rp2f("test", "--ckpt_path", path)
        assert (outcome.status, words in outcome.err) == (2, True), outcome.err
    assert not Path("executed").exists()


def test_the_output_cannot_replace_the_runs_own_files(finished):
    for own in (checkpoint_of(finished()), finished() / "results.json"):
        outcome = rp2f("test", "--ckpt_path", checkpoint_of(finished()), "--output", own)
        assert (outcome.status, "would overwrite" in outcome.err) == (2, True)
