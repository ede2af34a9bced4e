import math

import pytest
import torch
from torch.nn import functional as F

from rp2f.maths import curvature

ONE_IMAGE = [(torch.zeros(1), torch.zeros(1))]


def network_loss(weights, images, labels):
    return F.cross_entropy(torch.tanh(images @ weights["a.w"]) @ weights["b.w"], labels)


def plain_gradients(weights, images, labels):
    leaves = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    network_loss(leaves, images, labels).backward()
    return {name: leaf.grad for name, leaf in leaves.items()}


@pytest.fixture
def problem():
    weights = {"a.w": torch.randn(4, 5).double(), "b.w": torch.randn(5, 3).double()}
    return weights, torch.randn(70, 4).double(), torch.randint(3, (70,))


def test_perturbation_at_a_minimum_is_proportional_to_a_diagonal_hessian():
    diagonal = {"a.w": torch.rand(5).double(), "b.w": torch.rand(3).double()}
    minimum = {name: torch.randn_like(value) for name, value in diagonal.items()}

    def loss(weights, images, labels):
        return sum((diagonal[n] * (weights[n] - minimum[n]) ** 2).sum() / 2 for n in diagonal)

    measured = curvature.perturbation(loss, minimum, ONE_IMAGE, shift=1e-3)
    torch.testing.assert_close({name: value / 1e-3 for name, value in measured.items()}, diagonal)


def test_perturbation_shifts_one_layer_at_a_time():
    root = torch.randn(6, 6).double()
    hessian = root @ root.T

    def loss(weights, images, labels):
        flat = torch.cat([weights["a.weight"], weights["a.bias"], weights["b.weight"]])
        return flat @ hessian @ flat / 2

    zeros = {name: torch.zeros(2).double() for name in ("a.weight", "a.bias", "b.weight")}
    measured = torch.cat(list(curvature.perturbation(loss, zeros, ONE_IMAGE, 1.0).values()))
    block_row_sums = torch.cat([hessian[:4, :4].sum(1), hessian[4:, 4:].sum(1)])
    torch.testing.assert_close(measured, block_row_sums.abs())


def test_gradient_averages_absolute_batch_gradients_times_the_roots_of_their_sizes(problem):
    weights, images, labels = problem
    batches = [(images[:40], labels[:40]), (images[40:], labels[40:])]
    first, second = (plain_gradients(weights, *batch) for batch in batches)
    expected = {
        name: (first[name].abs() * 40**0.5 + second[name].abs() * 30**0.5) / 2 for name in weights
    }
    torch.testing.assert_close(curvature.gradient(network_loss, weights, batches), expected)


@pytest.mark.parametrize("size", [1, 9, 70])
def test_fisher_equals_a_loop_over_images(problem, size):
    weights, images, labels = problem
    each = [plain_gradients(weights, x[None], y[None]) for x, y in zip(images, labels, strict=True)]
    expected = {name: sum(one[name] ** 2 for one in each) / 70 for name in weights}
    batches = list(zip(images.split(size), labels.split(size), strict=True))
    torch.testing.assert_close(curvature.fisher(network_loss, weights, batches), expected)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_stability_is_e_when_all_agree_and_one_when_the_sides_double(scale):
    main = scale * (1 + torch.rand(6))
    for factors, expected in (([1, 1, 1], math.e), ([2, 2, 2], 1), ([0.5, 1.5], math.exp(0.5))):
        sides = torch.tensor(factors)[:, None] * main
        torch.testing.assert_close(curvature.stability(main, sides), expected * torch.ones(6))


def test_stability_stays_finite_where_the_main_classifier_finds_no_importance():
    factors = curvature.stability(torch.zeros(3), torch.tensor([[0, 1e-6, 1e9]] * 2))
    assert factors.tolist() == pytest.approx([math.e, 0, 0])
