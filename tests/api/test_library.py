"""What the commands do, from Python."""

import json
import logging
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rp2f as package
from harness import checkpoint_of, finish, python, results, succeed
from photo_sets import (
    FIXED,
    TRUST,
    album,
    arrays,
    assert_same_model,
    edit,
    fit,
    learn,
    load,
    unseen,
)
from rp2f.cli.fit import RunCLI
from rp2f.errors import RunError
from rp2f.networks.network import Network


@pytest.fixture(scope="module")
def model():
    return package.fit(arrays(ant=30, bee=30, cat=30), **FIXED)


def test_a_model_shows_as_a_few_lines(model):
    lines = repr(model).splitlines()
    assert len(lines) == 4
    assert lines[0] == "rp2f model of 3 classes: 'ant', 'bee', 'cat'"


def test_scores_are_the_commands_and_count_the_predictions(model, capfd):
    new = range(10**6, 10**6 + 15)
    root = album("check", ant=new, bee=new, dog=new[:4])
    scores = model.test(root)
    in_memory = model.test({name: unseen(name) for name in ("ant", "bee")})
    assert capfd.readouterr() == ("", "")
    right = [a.label == n for n in ("ant", "bee") for a in model.predict(unseen(n))]
    assert scores.accuracy == in_memory.accuracy == pytest.approx(100 * np.mean(right))
    assert (scores.images, scores.left_out) == (30, 4)
    assert scores.classes["ant"]["recall"] == pytest.approx(100 * np.mean(right[:15]))
    model.save("m.ckpt")
    said = succeed("test", "--ckpt_path=m.ckpt", "--data.root", root, "--output=s.json", *TRUST)
    stored = json.loads(Path("s.json").read_text())
    assert (stored["classes"], stored["interval"]) == (scores.classes, [*scores.interval])
    assert repr(scores) in said.out
    with pytest.raises(package.InputError, match="Unknown option colums"):
        model.test(root, colums=["a", "b"])


def test_embeddings_are_the_features_that_the_classifier_sums(model):
    learnt = model.learn(arrays(dog=4))
    rows = learnt.embed(arrays(dog=4)["dog"], batch_size=3)
    np.testing.assert_allclose(rows.sum(axis=0), learnt.statistics.moments.sums[-1], atol=1e-5)
    assert (rows.dtype, model.embed([]).shape) == (np.float32, (0, rows.shape[1]))


def test_edits_are_the_commands_and_leave_the_model_alone(model):
    edited = model.edit(rename={"ant": "emmet"}, remove="cat")
    assert (edited.classes, model.classes) == (["emmet", "bee"], ["ant", "bee", "cat"])
    model.save("m.ckpt")
    succeed(*edit("m.ckpt", "edited", "--rename", "ant", "emmet", "--remove", "cat"))
    assert_same_model(edited, "edited")
    assert "cat" in edited.edit(forget=["cat"]).learn(arrays(cat=3)).classes


def test_merged_branches_are_one_model_of_all_their_photos(model):
    branches = [model.learn(arrays(dog=12)), model.learn(arrays(eel=12))]
    assert_same_model(package.merge(branches, base=model), model.learn(arrays(dog=12, eel=12)))
    assert [len(each.classes) for each in (model, *branches)] == [3, 4, 4]
    for models, words in ((branches, "count twice"), ([model], "at least two")):
        with pytest.raises(package.InputError, match=words):
            package.merge(models)


def test_an_exported_model_answers_alike_and_replaces_no_other_kind_of_file(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    trainable = [weight.requires_grad for weight in model.parameters()]
    model.export("m.onnx")
    images = np.float32(np.stack(unseen("ant")).transpose(0, 3, 1, 2) / 255)
    (answers,) = onnxruntime.InferenceSession("m.onnx").run(None, {"images": images})
    expected = [answer.confidence for answer in model.predict(unseen("ant"))]
    assert answers.max(axis=1) == pytest.approx(expected, abs=1e-3)
    assert [weight.requires_grad for weight in model.parameters()] == trainable
    with pytest.raises(package.InputError, match=r"ends in \.onnx"):
        model.export("m.ckpt")


def test_the_report_of_an_update_is_what_the_command_prints(model):
    root = album("new", bee=range(30, 50), dog=20)
    model.save("m.ckpt")
    said = succeed(*learn("m.ckpt", root, "next")).out
    for options in ({}, {"variant": "through the command"}):
        report = model.learn(root, **options).last_update
        assert (report.added, report.corrected) == ({"bee": 20, "dog": 20}, {})
        assert report.change == results(Path("next"))["change"]
        assert [line in said for line in repr(report).splitlines()].count(False) == 1  # a heading
    assert model.last_update is load("next").last_update is None


def test_a_report_outlives_its_photos_and_holds_on_to_no_older_report(model):
    first = model.learn(album("new", dog=60))
    shutil.rmtree("new")
    assert first.last_update.change["new"]["images"] > 0
    sizes = []
    for _ in range(3):
        first = first.learn(arrays(dog=1))
        sizes.append(len(pickle.dumps(first)))
    assert sizes[2] < 1.1 * sizes[0]


def test_two_new_classes_keep_a_frozen_models_task_heads():
    model = package.fit(arrays(ant=9, bee=9), **FIXED, readout={"task_heads": True})
    before = model.fitted.heads.read()["weight"]
    after = model.learn(arrays(cat=9, dog=9)).fitted.heads.read()["weight"]
    assert len(after) == 4 and after[:2].equal(before)


def test_fits_in_threads_log_their_messages_and_leave_the_programs_output_alone(capsys, caplog):
    def photos():
        print("from the program")
        yield from arrays(ant=9)["ant"]

    def fitted(_):
        return package.fit({"ant": photos()} | arrays(bee=9), method="RP2F", **FIXED)

    streams = sys.stdout, sys.stderr
    with caplog.at_level(logging.INFO, "rp2f"), ThreadPoolExecutor(2) as pool:
        one, other = pool.map(fitted, range(2))
    assert (sys.stdout, sys.stderr) == streams
    assert capsys.readouterr() == ("from the program\n" * 2, "")
    assert sum("2 classes in 1 task" in message for message in caplog.messages) == 2
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("signal", "ending", "folder"),
    [("SIGINT", KeyboardInterrupt, {}), ("SIGTERM", SystemExit, {"run_dir": "run"})],
)
def test_a_signal_ends_a_fit_as_it_would_any_program(signal, ending, folder):
    stop = {"class_path": "probes.AtBatch", "init_args": {"task": 1, "epoch": 2, "action": signal}}
    options = FIXED | {"trainer": {"accelerator": "cpu", "callbacks": [stop]}} | folder
    with pytest.raises(ending) as raised:
        package.fit(arrays(ant=12, bee=12), method="RP2F", **options)
    promised = "continues" in "".join(getattr(raised.value, "__notes__", []))
    assert promised == Path("run/checkpoints/last.ckpt").exists() == bool(folder)


def test_edit_and_merge_do_without_lightning():
    code = "import sys, rp2f.cli.models\n"
    code += "assert 'lightning' not in sys.modules"
    assert (outcome := finish(python("-c", code))).status == 0, outcome.err


def test_the_help_of_learn_lists_no_data_pipes(capsys):
    with pytest.raises(SystemExit):
        RunCLI(["--help"], learns=True)
    assert "--data.train" in (text := capsys.readouterr().out)
    assert "DataPipe" not in text


def test_learn_builds_its_model_once(monkeypatch):
    succeed(*fit(album("a", ant=9, bee=9), "v1"))
    built = []
    monkeypatch.setattr(Network, "build", lambda *args, own=Network.build: built.append(own(*args)))
    succeed(*learn("v1", album("b", cat=9), "v2"))
    assert len(built) == 1


def test_learning_with_a_run_dir_in_python_finds_its_finished_run_again():
    model = package.fit(arrays(ant=9, bee=9), **FIXED)
    photos = album("more", cat=9, dog=9)
    first = model.learn(photos, run_dir="v2")
    written = checkpoint_of(Path("v2")).stat().st_mtime_ns
    assert_same_model(first, model.learn(photos, run_dir="v2"))
    assert checkpoint_of(Path("v2")).stat().st_mtime_ns == written


def test_a_diverged_fit_without_a_folder_names_no_checkpoint():
    with pytest.raises(RunError, match="no checkpoint is kept"):
        package.fit(
            arrays(ant=20, bee=20),
            config="finetune.yaml",
            backbone={"class_path": "ResNet", "init_args": {"depth": 8, "width": 4}},
            optimizer={"lr": 1e30},
        )
