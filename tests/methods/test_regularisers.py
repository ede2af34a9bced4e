"""MAS and LwF, with side classifiers, against plain calculations in float64."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from harness import changed, snapshot
from method_setups import batch_of, drift, lesson_of, step
from rp2f.methods import MAS, MUC, LwFSingle
from rp2f.networks import ResNet


def grown(regulariser, *classes, sides=2):
    method = MUC(regulariser, sides)
    method.build(ResNet(8, 2))
    for count in classes:
        method.add_task(count)
    return method.double()


@pytest.mark.parametrize("size", [2, 7])
def test_importance_equals_a_loop_over_images_and_leaves_the_model(size):
    method, lesson = grown(MAS(), 2, 3), lesson_of(1, batch_size=size)
    before = snapshot(method)
    measured = method.regulariser.measure(method.model, lesson)
    assert not changed(before, method)
    assert method.extractor.training
    method.eval()
    for index, heads in enumerate([method.heads, *method.sides]):
        expected = dict.fromkeys(measured, 0)
        for image in batch_of(lesson).images:
            method.zero_grad()
            (heads[1](method.extractor(image[None])).square().sum() / 3).backward()
            for name, weight in method.extractor.named_parameters():
                expected[name] += weight.grad.abs() / 10
        torch.testing.assert_close({n: each[index] for n, each in measured.items()}, expected)


def test_scaling_a_head_scales_its_importance_by_the_square():
    method, lesson = grown(MAS(), 2, sides=0), lesson_of(0)
    before = method.regulariser.measure(method.model, lesson)
    for weight in method.heads.parameters():
        weight.data *= 3
    after = method.regulariser.measure(method.model, lesson)
    torch.testing.assert_close(after, {name: 9 * value for name, value in before.items()})


class GivenImportance(MAS):
    """Another penalty than MAS, which says nothing of side classifiers but how many they are."""

    name, name_with_sides = "given", "muc-given"

    def measure(self, model, lesson):
        generator = torch.Generator().manual_seed(lesson.task)
        return {
            name: torch.rand(1 + len(model.sides), *weight.shape, generator=generator).double()
            for name, weight in model.extractor.named_parameters()
        }


@pytest.mark.parametrize("constant", [None, 1.4])
def test_the_penalty_pulls_by_all_tasks_importances_and_spares_the_heads(constant):
    method, total = grown(GivenImportance(0.3, constant)), {}
    for task in range(2):
        method.add_task(2)
        findings, every_factor = method.end_task(lesson_of(task)), []
        for name, (alpha, *gammas) in (
            GivenImportance().measure(method.model, lesson_of(task)).items()
        ):
            sigma = (sum((gamma - alpha) ** 2 for gamma in gammas) / 2).sqrt()
            delta = (1 - sigma / (alpha + 2.2e-16)).exp()
            a, b = total.get(name, (0, 0))
            total[name] = a + alpha, b + (constant or delta) * sum(gammas) / 2
            every_factor += delta.flatten().tolist()
        counts, _ = np.histogram(every_factor, 28, (0, 2.8))
        assert findings == {"stability_histogram": counts.tolist()}
    main = method.regulariser.main_importance.read()
    torch.testing.assert_close(main, {name: a for name, (a, _) in total.items()})

    method.add_task(2)
    lesson = lesson_of(2)
    method.double().begin_task(lesson)
    assert method.losses(batch_of(lesson), lesson)["penalty"] == 0
    anchor = snapshot(method.extractor)
    drift(method)
    method.losses(batch_of(lesson), lesson)["penalty"].backward()
    for name, weight in method.extractor.named_parameters():
        torch.testing.assert_close(weight.grad, 0.6 * sum(total[name]) * (weight - anchor[name]))
    assert all(w.grad is None for w in [*method.heads.parameters(), *method.sides.parameters()])


def test_an_implicit_step_takes_the_penaltys_gradient_where_it_ends():
    method, lesson = grown(GivenImportance(500, implicit=True), 2), lesson_of(1)
    method.end_task(lesson_of(0))
    method.add_task(2)
    method.double().begin_task(lesson)
    drift(method)
    weights = list(method.extractor.parameters())

    def gradient(term):
        return torch.autograd.grad(method.losses(batch_of(lesson), lesson)[term], weights)

    starts, fit = [weight.detach().clone() for weight in weights], gradient("cross_entropy")
    step(method, lesson, batch_of(lesson), lr=0.3)
    for end, start, own, pull in zip(weights, starts, fit, gradient("penalty"), strict=True):
        torch.testing.assert_close(end, start - 0.3 * (own + pull))


@pytest.mark.parametrize(
    ("side_tasks", "statistics", "distilled"), [("all", "batch", [0, 1]), ("last", "running", [1])]
)
def test_distillation_and_soft_labels_follow_a_copy_of_the_old_model(
    side_tasks, statistics, distilled
):
    method, lesson = grown(LwFSingle(2, side_tasks, statistics), 3, 4, 2), lesson_of(2)
    batch, old = batch_of(lesson), deepcopy(method)
    method.begin_task(lesson)
    drift(method)
    losses = method.losses(batch, lesson)

    features = method.extractor(batch.images)
    old_features = deepcopy(old).train(statistics == "batch").extractor(batch.images)

    def distil(heads, old_heads, tasks):
        soft_labels = (old_heads(old_features, tasks) / 2).softmax(dim=1)
        return F.cross_entropy(heads(features, tasks) / 2, soft_labels)

    sides = [distil(*pair, distilled) for pair in zip(method.sides, old.sides, strict=True)]
    expected = {
        "cross_entropy": 2 / 9 * F.cross_entropy(method.heads[2](features), batch.labels),
        "distillation": 7 / 9 * distil(method.heads, old.heads, [0, 1]),
        "side_distillation": 7 / 9 * sum(sides) / 2,
    }
    torch.testing.assert_close(losses, expected)

    old_features = old.eval().extractor(batch.images)
    main, *others = ((h(old_features, [0, 1]) / 2).softmax(1) for h in (old.heads, *old.sides))
    distances = [(other - main).abs().sum().item() / 10 for other in others]
    assert method.end_task(lesson) == {"soft_label_distances": pytest.approx(distances)}
    assert not method.regulariser.state_dict()
