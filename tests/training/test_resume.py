import errno
import shutil
import signal

import pytest

from harness import (
    METHODS,
    assert_same_run,
    checkpoint_of,
    finish,
    finish_despite_interruptions,
    folder_fit,
    methods_but,
    opened,
    position,
    predicted,
    probe,
    results,
    rp2f,
    start,
    succeed,
    tiny_fit,
    wait_for,
    write_folders,
)


@pytest.fixture
def halfway(images, tmp_path):
    """A command that would continue after the first task."""
    command = tiny_fit(images, tmp_path / "run")
    succeed(*command, "--stop_after_task", 1)
    return command


@pytest.mark.parametrize("method", ["rp2f", pytest.param("rp2f-paper", marks=pytest.mark.slow)])
def test_interrupting_every_epoch_changes_nothing(images, finished, tmp_path, method):
    finish_despite_interruptions(tiny_fit(images, tmp_path, *METHODS[method]), tmp_path)
    assert_same_run(tmp_path, finished(method))


@pytest.mark.parametrize("method", methods_but(quick=("frozen", "derpp")))
def test_every_method_resumes_exactly_from_every_epoch_in_bf16(images, tmp_path, method):
    options = [*METHODS[method], "--trainer.precision", "bf16-mixed", "--stop_after_task", 2]
    succeed(*tiny_fit(images, "whole", *options))
    finish_despite_interruptions(tiny_fit(images, "cut", *options), tmp_path / "cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize(
    ("copies", "when"),
    [
        pytest.param("extractor", "begin", marks=pytest.mark.slow),
        pytest.param("both", "end", marks=pytest.mark.slow),
        ("self", "end"),
    ],
)
def test_a_teacher_that_is_a_deepcopy_is_saved_and_resumed(images, tmp_path, copies, when):
    options = ["--method", "probes.Distilling", "--method.copies", copies, "--method.when", when]
    succeed(*tiny_fit(images, "whole", *options))
    finish_despite_interruptions(tiny_fit(images, "cut", *options), tmp_path / "cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert not opened(tmp_path / "cut").metadata.copies["teacher"].training
    assert predicted(tmp_path / "cut", images / "test", "--trust", "probes")


def test_dropout_resumes_exactly_too(images, tmp_path):
    whole, cut = (tiny_fit(images, name, "--backbone", "probes.Perceptron") for name in "ab")
    succeed(*whole)
    outcome = rp2f(*cut, *probe("AtBatch", task=2, epoch=2, action="SIGINT"))
    assert outcome.status == 128 + signal.SIGINT
    assert "The same command continues" in outcome.err
    succeed(*cut)
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_a_live_process_holds_the_folder_and_a_killed_one_is_continued(images, finished, tmp_path):
    command = tiny_fit(images, tmp_path)
    process = start(*command, *probe("AtBatch", task=2, epoch=2, action="wait"))
    try:
        wait_for(tmp_path / "waiting", process)
        second = rp2f(*command)
    finally:
        process.kill()
    assert (second.status, "Another rp2f process" in second.err) == (2, True)
    killed = finish(process)
    assert (killed.status, killed.err) == (-signal.SIGKILL, "")
    assert position(tmp_path) == (1, 1, 1)
    assert "Continuing from task 2" in succeed(*command).out
    assert_same_run(tmp_path, finished())


def test_a_complete_run_is_reported_and_its_results_restored(finished, tmp_path):
    run = shutil.copytree(finished(), tmp_path / "run")
    (run / "results.json").unlink()
    outcome = succeed(*tiny_fit("the images are gone", run))
    assert "The run is complete" in outcome.out
    assert results(run) == results(finished())
    assert checkpoint_of(run).read_bytes() == checkpoint_of(finished()).read_bytes()


def test_changed_settings_are_named(halfway):
    outcome = rp2f(*halfway, "--optimizer.lr", 0.5, "--method.importance.floor", 0)
    assert outcome.status == 2
    assert outcome.err.splitlines()[1:-1] == [
        "  method.importance.floor: was 1e-06, now 0.0",
        "  optimizer.lr: was 0.05, now 0.5",
    ]


def test_harmless_settings_may_change_but_the_classes_may_not(halfway, images, finished, tmp_path):
    outcome = rp2f(*halfway, "--data.root", write_folders(tmp_path / "other", list("uvwxyz")))
    assert (outcome.status, "other classes" in outcome.err) == (2, True)
    moved = shutil.copytree(images, tmp_path / "moved")
    harmless = ["--data.eval_batch_size", 3, "--trainer.enable_progress_bar", "false"]
    harmless += ["--trainer.devices", 1]  # the default, spelt out
    assert "epoch" not in succeed(*halfway, "--data.root", moved, *harmless).out
    assert_same_run(tmp_path / "run", finished())


def test_a_damaged_or_missing_checkpoint_never_restarts_the_run(halfway, tmp_path):
    path = checkpoint_of(tmp_path / "run")
    whole = path.read_bytes()
    middle = len(whole) // 2
    overwritten = whole[:middle] + b"\x01" * 500 + whole[middle + 500 :]
    for content in (b"", whole[:middle], overwritten):
        path.write_bytes(content)
        outcome = rp2f(*halfway)
        assert (outcome.status, f"{path} is damaged" in outcome.err) == (2, True)
        assert path.read_bytes() == content
    path.unlink()
    assert f"{path} is missing" in rp2f(*halfway).err


def test_a_full_disk_leaves_the_previous_checkpoint(halfway, finished, tmp_path, monkeypatch):
    path = checkpoint_of(tmp_path / "run")
    before = path.read_bytes()

    def fsync(descriptor):
        if len(list(path.parent.iterdir())) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fsync)
        outcome = rp2f(*halfway)
    assert (outcome.status, f"Cannot write {path}: No space" in outcome.err) == (1, True)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before
    succeed(*halfway)
    assert_same_run(tmp_path / "run", finished())


def test_a_complete_run_does_not_pass_for_one_on_another_folder(images, tmp_path):
    succeed(*folder_fit(images, "run", "--data.tasks", 1))
    moved = shutil.copytree(images, tmp_path / "moved")
    assert "Nothing to train" in succeed(*folder_fit(moved, "run", "--data.tasks", 1)).out
    (moved / "train" / "ant").rename(moved / "train" / "asp")
    (moved / "test" / "ant").rename(moved / "test" / "asp")
    outcome = rp2f(*folder_fit(moved, "run", "--data.tasks", 1))
    assert (outcome.status, "other classes" in outcome.err) == (2, True)
