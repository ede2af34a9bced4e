"""PASS and PRAKA."""

import pytest
import torch
from torch.nn import functional as F

from harness import random_lesson
from method_setups import around_task_two, batch_of, built, gradients, pixels_of
from rp2f.errors import InputError
from rp2f.methods import PASS, PRAKA
from rp2f.methods.pass_ import rotated


def on_task_two(method):
    method, lesson = built(method, 2, 2, dtype=torch.float32).eval(), random_lesson(1)
    method.end_task(random_lesson(0))
    method.begin_task(lesson)
    return method, lesson


def test_row_4i_plus_r_is_image_i_turned_r_times_with_label_4y_plus_r():
    (method, lesson), expected = on_task_two(PASS()), 0
    batch = batch_of(lesson)
    for row, image in enumerate(rotated(batch.images)):
        index, turns = divmod(row, 4)
        assert torch.equal(image, batch.images[index].rot90(turns, (1, 2)))
        features = method.extractor(image[None])
        upright, turned = method.heads(features)[0], method.rotation_heads(features)[0]
        logits = torch.stack([z for c in range(4) for z in (upright[c], *turned[3 * c :][:3])])
        expected += F.cross_entropy(logits / 0.1, 4 * (2 + batch.labels[index]) + turns) / 96
    torch.testing.assert_close(method.losses(batch, lesson)["cross_entropy"], expected)


def test_pass_samples_class_means_with_the_first_tasks_spread():
    method, lesson = on_task_two(PASS())
    method.end_task(lesson)
    first = batch_of(random_lesson(0))
    each = [method.extractor(first.images[first.labels == label]) for label in range(2)]
    means = method.prototypes.read()["means"][:2]
    torch.testing.assert_close(means, torch.stack([own.mean(dim=0) for own in each]))
    radius = (sum(own.T.cov(correction=0).trace() for own in each) / 2 / 8).sqrt()
    noise = method.augment_means(means.repeat(2000, 1), None) - means.repeat(2000, 1)
    assert noise.std().item() == pytest.approx(radius.item(), rel=0.02)
    method.prototypes.read()["variances"].zero_()
    assert torch.equal(method.augment_means(means, None), means)


@pytest.mark.parametrize("kind", [PASS, PRAKA])
def test_prototypes_train_old_and_new_heads_alone_and_no_drift_gives_no_nan(kind):
    method, lesson = on_task_two(kind())
    losses = method.losses(batch_of(lesson), lesson)
    assert all(gradients(losses["prototypes"], method.heads[task]).any() for task in (0, 1))
    assert not gradients(losses["prototypes"], method.extractor).any()
    assert not gradients(losses["distillation"], method).any()


def test_prakas_plain_head_learns_from_the_matching_rotations():
    method, _ = on_task_two(PRAKA())
    features, labels = torch.randn(5, 4, 8), torch.randint(2, 4, (5,))
    joint = method.rotation_heads
    target = sum(joint(features[:, turn])[:, turn::4] for turn in range(4)) / 4
    p, q = target.softmax(dim=1), method.heads(features[:, 0]).softmax(dim=1)
    method.cross_entropy = lambda *_: torch.zeros(())  # leaves the divergence as the only term
    divergence = method.class_loss(features, labels)
    torch.testing.assert_close(divergence, (p * (p / q).log()).sum() / 5)
    assert not gradients(divergence, method.rotation_heads).any()


def test_praka_leans_either_way_by_a_clipped_beta_variable():
    shares = PRAKA().augment_means(torch.zeros(20000, 1), torch.ones(3, 1))
    beta = torch.distributions.Beta(0.5, 0.5).sample([20000])
    expected = torch.where(beta > 0.6, 0.6 * beta, beta)
    assert (shares.abs().flatten().sort().values - expected.sort().values).abs().max() < 0.02
    assert abs(shares.sign().mean()) < 0.03


@pytest.mark.parametrize(("method", "weight"), [("pass", 10), ("praka", 15)])
@pytest.mark.slow
def test_distillation_holds_the_features_and_prototypes_the_old_head(images, method, weight):
    def moved(before, after):
        new = rotated(pixels_of(images, 1)[0])
        return (after.train().extractor(new) - before.extractor(new)).norm()

    def surprise(learnt):
        logits = learnt.heads(learnt.prototypes.read()["means"]) / learnt.head_temperature
        return F.cross_entropy(logits[:2, :2], labels)

    options, labels = ["--method.lr", 0.03, "--trainer.max_epochs", 4], torch.arange(2)
    on, off = (
        [f"--method.distillation_weight={w}", f"--method.prototype_weight={w}"] for w in (weight, 0)
    )
    held, free = (around_task_two(images, method, *options, *more) for more in (on, off))
    assert moved(*held) < 0.6 * moved(*free)
    assert surprise(held[1]) < surprise(free[1]) / 2


def test_images_that_are_not_square_are_refused():
    with pytest.raises(InputError, match="pass rotates images"):
        PASS().check(4, (8, 12))
