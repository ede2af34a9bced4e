import shutil
from pathlib import Path

import pytest
import torch

import probes
from harness import (
    CLASSES,
    assert_same_run,
    checkpoint_of,
    copy_classes,
    curves,
    probe,
    random_lesson,
    refused,
    results,
    rp2f,
    saved,
    succeed,
    tensors,
    tiny_fit,
)
from rp2f.cli.fit import RunCLI
from rp2f.maths.herding import herd
from rp2f.maths.losses import discrepancy
from rp2f.methods.parts.memory import Exemplars, Memory
from rp2f.networks import ResNet

EXEMPLARS = ["--method.exemplars.budget", 12, "--method.exemplars.epoch_share", 1]


@pytest.mark.parametrize(
    ("method", "old_heads"), [("muc-mas", []), ("muc-lwf", ["heads 0", "sides 0"])]
)
def test_each_phase_changes_only_its_own_modules(images, tmp_path, method, old_heads):
    options = ["--config", method, *EXEMPLARS, "--optimizer.weight_decay", 0.1]
    dump = probe("Dump", folder=str(tmp_path))
    succeed(*tiny_fit(images, "run", *options, *dump, "--stop_after_task", 2))

    def changes(earlier, later):
        before, after = (torch.load(f"{name}.0", weights_only=True) for name in (earlier, later))
        moved = [
            n.split(".") for n in before if n in after and not torch.equal(before[n], after[n])
        ]
        return sorted({f"{n[0]} {n[-2]}" if n[-3:-2] == ["tasks"] else n[0] for n in moved})

    in_training = changes("0-side-0-late", "1-train-1-early")
    assert in_training == ["extractor", *old_heads[:1], "memory", *old_heads[1:]]
    balanced = changes("1-train-1-late", "1-balancing-1-early")
    assert balanced == ["extractor", "heads 0", "heads 1"]
    assert changes("1-balancing-1-late", "1-side-0-early") == ["sides 1"]


def test_side_classifiers_learn_the_task_and_the_discrepancy_drives_them_apart(images, monkeypatch):
    options = ["--config", "muc-lwf", "--trainer.max_epochs", 12, "--method.side_epoch_share", 1]
    options += ["--data.batch_size", 24, "--optimizer.lr", 0.3, "--stop_after_task", 1]
    succeed(*tiny_fit(images, "with", *options))
    with monkeypatch.context() as patch:
        patch.setattr("rp2f.methods.muc.discrepancy", lambda x, real=discrepancy: real(x.detach()))
        succeed(*tiny_fit(images, "without", *options))
    ours, control = curves(Path("with")), curves(Path("without"))
    assert ours["loss/side_cross_entropy"][-1][1] < ours["loss/side_cross_entropy"][0][1]
    assert ours["loss/agreement"][-1][1] < 1.5 * control["loss/agreement"][-1][1] < 0


def test_no_side_classifiers_is_the_baseline_and_no_penalty_is_finetuning(images, finished):
    options = ["--config", "muc-mas", "--method.sides", 0, "--data.unrelated", "null"]
    succeed(*tiny_fit(images, "none", *options))
    assert_same_run(Path("none"), finished("mas"))
    succeed(*tiny_fit(images, "free", *options, "--method.regulariser.weight", 0))
    plain = saved(finished("finetune"))["state_dict"]
    for run, same in ((Path("free"), True), (finished("mas"), False)):
        state = saved(run)["state_dict"]
        assert all(torch.equal(state[name], plain[name]) for name in plain) == same


def test_the_analyses_are_recorded_for_each_task(finished):
    histograms = results(finished("muc-mas"))["analyses"]["stability_histogram"]
    weights = sum(weight.numel() for weight in ResNet(8, 4).parameters())
    assert {task: sum(counts) for task, counts in histograms.items()} == dict.fromkeys(
        "123", weights
    )
    distances = results(finished("muc-lwf"))["analyses"]["soft_label_distances"]
    assert {task: len(each) for task, each in distances.items()} == {"2": 3, "3": 3}
    assert results(finished("mas"))["analyses"] == {}


def test_the_memory_shrinks_as_published_and_is_balanced_in_between():
    memory, kept = Memory(Exemplars(2000)), []
    for task in range(5):
        lesson = random_lesson(task, 2400, labels=torch.arange(2400) % 20)
        memory.add(lesson, None, known=20 * task)
        assert memory.read()["labels"].bincount().tolist() == [(kept or [100])[-1]] * 20 * (
            task + 1
        )
        memory.shrink(20 * (task + 1))
        (count,) = set(memory.read()["labels"].bincount().tolist())
        kept.append(count)
    assert kept == [100, 50, 33, 25, 20]
    image, label = (memory.read()[key][-1] for key in ("images", "labels"))
    assert lesson.labels[(lesson.images == image).flatten(1).all(dim=1)].tolist() == [label - 80]


def test_herding_keeps_its_first_picks_and_a_small_class_keeps_all():
    lesson, extractor = random_lesson(labels=(torch.arange(24) >= 20).long()), ResNet(8, 4).eval()
    memory = Memory(Exemplars(12, "herding"))
    memory.add(lesson, extractor, known=0)
    assert memory.read()["labels"].tolist() == [0] * 6 + [1] * 4
    memory.shrink(4)
    best = herd(extractor(lesson.normalise(lesson.images[:20])).detach().double(), 3)
    assert torch.equal(memory.read()["images"][:3], lesson.images[best])


def test_balancing_leaves_the_statistics_of_the_memory_under_the_final_weights(images, tmp_path):
    options = ["--config", "mas", "--method.exemplars.budget", 48, "--stop_after_task", 2]
    succeed(*tiny_fit(images, tmp_path / "run", *options))
    state = saved(tmp_path / "run")["state_dict"]
    pixels = state["method.memory.images"].permute(0, 3, 1, 2).double() / 255
    stem = torch.conv2d(pixels, state["method.extractor.stem.0.weight"].double(), padding=1)
    mean = state["method.extractor.stem.1.running_mean"]
    torch.testing.assert_close(mean, stem.mean(dim=(0, 2, 3)).float())


@pytest.mark.slow
def test_exemplars_survive_interruptions_and_the_loss_of_the_old_images(images, tmp_path):
    options = ["--config", "muc-lwf", *EXEMPLARS, "--method.exemplars.selection", "herding"]
    succeed(*tiny_fit(images, "whole", *options))
    old = copy_classes(images, tmp_path / "old", CLASSES[:4])
    command = tiny_fit(old, "cut", *options, "--data.tasks", 2, *probe("StopEveryEpoch"))
    probes.StopEveryEpoch.epochs = 0
    while (outcome := rp2f(*command)).status:
        assert outcome.status > 128, outcome.err
    shutil.rmtree(old)
    new = copy_classes(images, tmp_path / "new", CLASSES[4:])
    learn = ["learn", "--ckpt_path", checkpoint_of(Path("cut")), "--data.root", new]
    assert "method.sides: was 3" in refused(*learn, "--method.sides", 1)
    succeed(*learn, "--run_dir", "more")
    whole, more = Path("whole"), Path("more")
    torch.testing.assert_close(tensors(more, "method."), tensors(whole, "method."), rtol=0, atol=0)
    assert results(more)["analyses"] == results(whole)["analyses"]


@pytest.mark.parametrize(
    ("files", "weight"),
    [
        ("muc-cifar100 muc-mas", 0.01),
        ("muc-tiny-imagenet muc-mas", 0.005),
        ("muc-tiny-imagenet mas mine.yaml", 0.5),
        ("muc-tiny-imagenet mas.yaml", 0.5),
        ("muc-cifar100 protocol.yaml mas", 0.001),
    ],
)
def test_a_protocol_tunes_shipped_method_files_and_yields_to_the_users_own(files, weight):
    own = "{class_path: MUC, init_args: {regulariser: {class_path: MAS, init_args: {weight: 0.5}}}}"
    for name in ("mine.yaml", "mas.yaml"):
        Path(name).write_text(f"method: {own}")
    tuned = "{mas: {regulariser: {init_args: {weight: 1e-3, stability: null}}}}"
    Path("protocol.yaml").write_text(f"tuned: {tuned}")
    config = RunCLI([f"--config={name}" for name in files.split()]).config
    assert config.method.init_args.regulariser.init_args.weight == weight
