"""DER, DER++, CLS-ER, their reservoir, and ABD."""

from copy import deepcopy
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from harness import changed, curves, random_lesson, results, snapshot, succeed, tiny_fit
from method_setups import (
    around_task_two,
    batch_of,
    built,
    change_of,
    drift,
    gradients,
    lesson_of,
    pixels_of,
    step,
)
from rp2f.data.augment import Augmentation
from rp2f.methods import ABD, CLSER, DER
from rp2f.methods.abd import Generator
from rp2f.methods.parts.memory import Reservoir


def test_every_image_ever_offered_is_as_likely_to_be_kept():
    lesson, kept = random_lesson(count=40), torch.zeros(40)
    for _ in range(400):
        memory = Reservoir(10)
        memory.allocate(lesson)
        for rows in torch.arange(40).split(8):
            memory.add(lesson, rows, rows)
        held = memory.read()
        kept += held["labels"].bincount(minlength=40) / 400
    assert torch.equal(held["images"], lesson.images[held["labels"]])
    assert (kept - 0.25).abs().max() < 0.08  # 3.7 standard errors


def test_der_stores_raw_images_with_the_logits_of_that_step_and_never_refreshes_them():
    method, lesson = built(DER(memory=100), 2), lesson_of(0, augmentation=Augmentation(2, True))
    method.begin_task(lesson)
    batch = next(iter(lesson))
    logits, count = deepcopy(method)(batch.images).detach().float(), len(batch.rows)
    for each in [batch, *lesson, *lesson]:
        step(method, lesson, each)
    held = method.memory.read()
    assert torch.equal(held["images"][:count], lesson.images[batch.rows])
    assert torch.equal(held["notes"][:count], logits)
    method.memory.allocate(lesson, width=3)
    assert torch.equal(method.memory.read()["notes"][:count, 2], logits.min(dim=1).values)


@pytest.mark.parametrize("beta", [0, 0.5])
def test_der_has_one_softmax_over_all_classes(beta):
    method, old = built(DER(0.3, beta, memory=10), 2, 3).eval(), lesson_of(0)
    lesson, stored = lesson_of(1, batch_size=10), torch.randn(10, 5)
    method.begin_task(lesson)
    method.memory.add(old, torch.arange(10), old.labels, stored)
    logits = method(batch_of(old).images)
    expected = {
        "cross_entropy": F.cross_entropy(method(batch_of(lesson).images), lesson.labels + 2),
        "logit_replay": 0.3 * (logits - stored).square().mean(),
    }
    if beta:
        expected["label_replay"] = beta * F.cross_entropy(logits, old.labels)
    torch.testing.assert_close(method.losses(batch_of(lesson), lesson), expected, atol=1e-6, rtol=0)


def first_loss(images, method):
    pixels, labels = pixels_of(images, 0)
    return F.cross_entropy(method(pixels), labels)


def test_logit_replay_pulls_towards_the_stored_logits(images):
    def gap(weight):
        _, method = around_task_two(images, "der", "--method.logit_weight", weight)
        held = {key: method.memory.read()[key][:48] for key in ("images", "notes")}  # task 1's
        logits = method.train()(held["images"].permute(0, 3, 1, 2) / 255)
        return (logits - held["notes"])[:, :2].square().mean()

    assert gap(2) < gap(0) / 2


@pytest.mark.slow
def test_one_softmax_lets_replay_tell_the_tasks_apart():
    succeed("fit", "--config", "digits.yaml", "--config", "derpp.yaml", "--run_dir", "run")
    assert results(Path("run"))["class_il"]["acc"] > 60


def test_label_replay_keeps_the_first_tasks_loss_low(images):
    options = ["--trainer.max_epochs", 6, "--method.logit_weight", 0, "--method.label_weight"]
    on, off = (first_loss(images, around_task_two(images, "derpp", *options, w)[1]) for w in (2, 0))
    assert on < off / 2


def test_clser_moves_an_average_to_the_midpoint_or_not_at_all():
    method, lesson = built(CLSER(plastic_chance=0, stable_chance=1), 2), lesson_of(0)
    method.begin_task(lesson)
    start = deepcopy(method.working)
    step(method, lesson, batch_of(lesson))
    networks = (start, method.working, *method.averages)
    for first, working, plastic, stable in zip(*(n.parameters() for n in networks), strict=True):
        assert torch.equal(plastic, first)
        assert not torch.equal(working, first)
        torch.testing.assert_close(stable, (first + working) / 2)


def test_clser_takes_the_surer_averages_logits_and_gives_both_statistics():
    method, (images, labels, _) = built(CLSER(), 2, 2), batch_of(lesson_of(0))
    drift(method)
    before = snapshot(method)
    target = method.target(images, labels)
    assert {name.split(".")[0] for name in changed(before, method)} == {"extractor", "plastic"}
    both = torch.stack([average(images) for average in method.averages])
    surer = both.softmax(dim=2)[:, range(10), labels].argmax(dim=0)
    assert set(surer.tolist()) == {0, 1}
    torch.testing.assert_close(target, both[surer, range(10)])


def test_consistency_holds_the_working_network_to_the_averages(images):
    def gap(weight):
        options = ["--method.plastic_chance", 0, "--method.stable_chance", 0, "--method.weight"]
        method, pixels = around_task_two(images, "clser", *options, weight)[1], pixels_of(images, 0)
        return (method.train().working(pixels[0]) - method(pixels[0]))[:, :2].square().mean()

    assert gap(3) < gap(0) / 4


@pytest.mark.parametrize("size", [(8, 8), (32, 32), (64, 64), (30, 100)])
def test_the_generator_follows_the_image_size(size):
    assert Generator(size, 2)(2).shape == (2, 3, *size)


@pytest.fixture
def dreaming():
    method, lesson = built(ABD(), 2, 2, dtype=torch.float32), random_lesson(1)
    method.begin_task(lesson)
    return method, lesson


def test_inversion_reaches_the_generator_alone(dreaming):
    method, _ = dreaming
    before, losses = snapshot(method), method.inversion_losses(8)
    assert {name.split(".")[0] for name in changed(before, method)} == {"generator"}
    for term in losses.values():
        assert gradients(term, method.generator).any()
        assert not gradients(term, method.extractor).any()


def test_abds_terms_reach_what_they_should(dreaming):
    method, lesson = dreaming
    losses = method.losses(batch_of(lesson), lesson)
    parts = {"extractor": method.extractor, "old": method.heads[0], "new": method.heads[1]}
    reached = {
        name: [part for part in parts if gradients(term, parts[part]).any()]
        for name, term in losses.items()
    }
    assert reached == {
        "cross_entropy": ["extractor", "new"],
        "heads": ["old", "new"],
        "distillation": ["extractor"],
    }


def test_abds_heads_share_one_softmax(dreaming):
    method, lesson = dreaming
    method.heads[1].bias.data += 100  # which no softmax within a task could notice
    assert method.losses(batch_of(lesson), lesson)["heads"] > 20


def test_the_generator_learns_the_teachers_statistics(images):
    options = ["--config", "abd", "--method.generator_share", 4, "--method.generator_lr", 0.02]
    succeed(*tiny_fit(images, "run", *options, "--stop_after_task", 2))
    (_, first), *_, (_, last) = curves(Path("run"))["loss/statistics"]
    assert last < first / 2


@pytest.mark.slow
def test_abds_distillation_holds_what_the_old_head_sees(images):
    def seen(method):
        heads.append(method.heads[0])
        features = method.train(len(method.heads) == 2).extractor(pixels_of(images, 1)[0])
        return heads[0](features)

    heads, options = [], ["--trainer.max_epochs", 8, "--method.weight"]
    held, free = (change_of(seen, images, "abd", *options, weight) for weight in (3, 0))
    assert held < free / 2
