"""SI and online EWC."""

import pytest
import torch
from torch.nn import functional as F

from harness import changed, snapshot
from method_setups import (
    batch_of,
    built,
    change_of,
    drift,
    first_logits,
    gradients,
    lesson_of,
    step,
)
from rp2f.methods import SI, OnlineEWC


def flat(store):
    return torch.cat([tensor.flatten() for tensor in store.read().values()])


def weights_of(method):
    return torch.nn.utils.parameters_to_vector(method.extractor.parameters()).detach()


def test_si_credits_plain_sgd_with_its_squared_gradients():
    method, lesson, squares = built(SI(clip=None, damping=0.01), 2), lesson_of(0), 0
    method.begin_task(lesson)
    start = weights_of(method)
    for batch in [*lesson, *lesson]:
        loss = method.losses(batch, lesson)["cross_entropy"]
        squares += gradients(loss, method.extractor).square()
        step(method, lesson, batch, lr=0.1)
    torch.testing.assert_close(flat(method.credit), 0.1 * squares)
    method.end_task(lesson)
    expected = 0.1 * squares / ((weights_of(method) - start).square() + 0.01)
    torch.testing.assert_close(flat(method.importance), expected)


def test_si_steps_under_the_penalty_and_gives_it_no_credit():
    method, lesson = built(SI(weight=3, clip=None), 2, 2), lesson_of(1)
    weights = dict(method.extractor.named_parameters())
    method.importance.write({name: torch.rand_like(w) for name, w in weights.items()})
    method.begin_task(lesson)
    drift(method)
    before, loss = weights_of(method), method.losses(batch_of(lesson), lesson)["cross_entropy"]
    own = gradients(loss, method.extractor)
    move = -0.1 * (own + 2 * 3 * flat(method.importance) * (before - flat(method.anchor)))
    step(method, lesson, batch_of(lesson), lr=0.1)
    torch.testing.assert_close(weights_of(method) - before, move)
    torch.testing.assert_close(flat(method.credit), -own * move)


@pytest.mark.parametrize("size", [2, 7])
def test_ewc_adds_each_images_weighted_squared_gradient_to_the_decayed_sum(size):
    method, lesson = built(OnlineEWC(decay=0.5), 2, 3), lesson_of(1, batch_size=size)
    weights = dict(method.extractor.named_parameters())
    method.importance.write({name: torch.rand_like(w) for name, w in weights.items()})
    expected, before = 0.5 * flat(method.importance), snapshot(method.extractor)
    method.end_task(lesson)
    assert not changed(before, method.extractor)
    method.eval()
    for image, label, _ in zip(*batch_of(lesson), strict=True):
        belief = F.log_softmax(method.heads[1](method.extractor(image[None]))[0], dim=0)[label]
        expected += belief.exp().item() * gradients(belief, method.extractor).square() / 10
    torch.testing.assert_close(flat(method.importance), expected)


def test_ewcs_penalty_has_the_gradient_of_its_formula():
    method, lesson = built(OnlineEWC(weight=7), 2, 2), lesson_of(1)
    method.end_task(lesson_of(0))
    method.begin_task(lesson)
    anchor = weights_of(method)
    drift(method)
    found = gradients(method.losses(batch_of(lesson), lesson)["penalty"], method.extractor)
    assert found.any()
    torch.testing.assert_close(found, 14 * flat(method.importance) * (weights_of(method) - anchor))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("si", ["--method.damping", 0.01, "--trainer.max_epochs", 4]),
        ("oewc", ["--method.implicit", "true"]),
    ],
)
def test_the_penalty_holds_the_first_tasks_answers(images, method, options):
    strong = {"si": 30, "oewc": 1e7}[method]
    held, free = (
        change_of(first_logits(images, 0), images, method, *options, "--method.weight", weight)
        for weight in (strong, 0)
    )
    assert held < free / 2
