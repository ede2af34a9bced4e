"""GEM, GPM, Adam-NSCL and OWM."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import changed, random_lesson, snapshot
from method_setups import (
    around_task_two,
    batch_of,
    built,
    change_of,
    gradients,
    lesson_of,
    pixels_of,
    step,
)
from rp2f.maths.projection import null_space_projector
from rp2f.methods import GEM, OWM, AdamNSCL
from rp2f.networks.convolutions import patches

DECAY = ["--optimizer.weight_decay", 0.1]


def moves(before, after):
    return {n: (after.layers[n].weight - old.weight).flatten(1) for n, old in before.layers.items()}


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_is_its_matrix_times_the_patches(stride):
    layer, inputs = nn.Conv2d(3, 4, 3, stride, 1, bias=False), torch.randn(2, 3, 6, 6)
    product = patches(layer, inputs) @ layer.weight.flatten(1).T
    torch.testing.assert_close(product, layer(inputs).permute(0, 2, 3, 1).flatten(0, 2))


def test_gem_turns_a_step_that_would_raise_the_old_loss():
    method, old = built(GEM(margin=0), 2, 2), lesson_of(0)
    method.heads[1].load_state_dict(method.heads[0].state_dict())
    method.end_task(old)
    batch = batch_of(old)
    opposite = batch._replace(labels=1 - batch.labels)

    def rise(method):
        before = method.losses(batch, old)["cross_entropy"]
        step(method, lesson_of(1), opposite, lr=1e-4)
        return method.losses(batch, old)["cross_entropy"] - before

    free = deepcopy(method)
    free.before_step = lambda phase: None
    assert abs(rise(method)) < rise(free) / 50


def test_gem_keeps_equally_many_images_of_each_class(images):
    first, second = around_task_two(images, "gem", "--method.memory", 13)
    assert first.memory.read()["labels"].bincount().tolist() == [6] * 2
    assert second.memory.read()["labels"].bincount().tolist() == [3] * 4


def test_gpm_moves_only_kernels_and_only_outside_its_basis(images):
    before, after = around_task_two(images, "gpm", *DECAY, "--method.threshold", 0.965)
    assert changed(snapshot(before.extractor), after.extractor) <= set(before.layers)
    for name, move in moves(before, after).items():
        basis = before.bases.read()[name]
        assert basis.shape[1]
        assert (move @ basis).abs().max() < 1e-6
    assert max(move.abs().max() for move in moves(before, after).values()) > 1e-3


def test_adam_nscl_moves_kernels_in_the_null_space_alone(images):
    before, after = around_task_two(images, "adam-nscl", "--method.lr", 0.01)
    for name, move in moves(before, after).items():
        projector = null_space_projector(before.covariances.read()[name].double(), 10).float()
        kept = move @ projector * projector.trace()  # its norm was scaled to 1
        torch.testing.assert_close(kept, move, atol=1e-6, rtol=0)
    assert max(move.abs().max() for move in moves(before, after).values()) > 1e-3


def test_adam_nscl_adds_up_covariances_and_holds_batch_norm_to_every_task():
    method, lesson = built(AdamNSCL(), 2, 2, 2), lesson_of(0, batch_size=10)
    method.end_task(lesson)
    scale = method.extractor.stem[1].weight
    scale.data += 0.5
    method.end_task(lesson)
    rows = F.unfold(batch_of(lesson).images.mean(dim=0, keepdim=True), 3, padding=1)[0]
    torch.testing.assert_close(method.covariances.read()["stem.0.weight"], 2 * rows @ rows.T)
    penalty = method.losses(batch_of(lesson), lesson_of(2))["penalty"]
    expected = 2 * 100 * 0.5 * method.importances.read()["stem.1.weight"][0]
    assert expected.any()
    torch.testing.assert_close(gradients(penalty, nn.ParameterList([scale])), expected)


def test_owm_projects_the_gradient_by_all_mean_patches_so_far():
    method, lesson, rows = built(OWM(0.3, clip=1e9), 2, dtype=torch.float32), random_lesson(), []
    method.begin_task(lesson)
    stem = method.extractor.stem[0]
    for batch in lesson:
        rows.append(F.unfold(batch.images.mean(dim=0, keepdim=True), 3, 1, 1, 3)[0].T.double())
        plain = gradients(method.losses(batch, lesson)["cross_entropy"], stem).view(2, 27)
        step(method, lesson, batch)
    projector = (torch.eye(27) + torch.cat(rows).T @ torch.cat(rows) / 0.3).inverse()
    torch.testing.assert_close(method.projectors.read()["stem.0.weight"], projector)
    torch.testing.assert_close(stem.weight.grad.flatten(1), plain @ projector.float())


@pytest.mark.parametrize(
    ("method", "option", "on", "off"), [("gpm", "threshold", 0.997, 0), ("owm", "alpha", 1, 1e12)]
)
def test_projection_holds_the_first_tasks_features(images, method, option, on, off):
    def features(method):
        return method.eval().extractor(pixels_of(images, 0)[0])

    held, free = (change_of(features, images, method, f"--method.{option}", v) for v in (on, off))
    assert held < free / 3
