from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import changed, random_lesson, snapshot
from probes import Perceptron
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.methods.parts.importance import Importance
from rp2f.networks import ResNet
from rp2f.networks.statistics import recompute_statistics

ESTIMATORS = ["one-pass", "perturbation", "fisher", "identity"]


@pytest.fixture
def extractor():
    network = ResNet(8, 4)
    recompute_statistics(network, torch.rand(32, 3, 8, 8))
    return network


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_importance_leaves_weights_buffers_gradients_and_modes(extractor, estimator):
    both = nn.ModuleList([extractor, nn.Linear(16, 2)])
    extractor.stages[1].eval()
    before, modes = snapshot(both), [layer.training for layer in both.modules()]
    Importance(estimator).estimate(*both, random_lesson())
    assert not changed(before, both)
    assert [layer.training for layer in both.modules()] == modes
    assert all(weight.grad is None for weight in both.parameters())


def test_one_pass_importance_is_the_gradient_under_batch_statistics(extractor):
    head, lesson = nn.Linear(16, 2), random_lesson()
    importance = Importance(floor=1e-3).estimate(extractor, head, lesson)
    F.cross_entropy(head(extractor(lesson.normalise(lesson.images))), lesson.labels).backward()
    for name, weight in extractor.named_parameters():
        measured = weight.grad.abs() * (24 / 64) ** 0.5 / 64
        expected = (measured + 1e-3) * 24 / 256 if weight.ndim == 4 else torch.ones_like(weight)
        torch.testing.assert_close(importance[name], expected, rtol=1e-3, atol=1e-7)


def test_perturbation_equals_a_whole_pass_for_each_shifted_layer(extractor):
    head, lesson = nn.Linear(16, 2), random_lesson()
    importance = Importance("perturbation", shift=0.05, floor=0).estimate(extractor, head, lesson)
    for name in (name for name, weight in extractor.named_parameters() if weight.ndim == 4):
        shifted = deepcopy(extractor)
        shifted.get_parameter(name).data += 0.05
        F.cross_entropy(head(shifted(lesson.normalise(lesson.images))), lesson.labels).backward()
        expected = shifted.get_parameter(name).grad.abs() * (24 / 1024) ** 0.5 / 1024 * 24 / 256
        torch.testing.assert_close(importance[name], expected, rtol=1e-3, atol=1e-11)


def test_the_papers_form_has_the_authors_scale_on_their_two_batches_of_1024():
    network, head, lesson = Perceptron().eval(), nn.Linear(12, 2), random_lesson(count=2048)
    options = Importance("perturbation", 2, 1024, shift=1e-12, floor=1e-6)
    importance = options.estimate(network, head, lesson)["layers.1.weight"]
    total = 0
    for images, labels, _ in random_lesson(count=2048).augmented(1024):
        loss = F.cross_entropy(head(network(images)), labels)
        total += torch.autograd.grad(loss, network.layers[1].weight)[0].abs()
    torch.testing.assert_close(importance, total / 2048 + 1e-6, rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize("estimator", ESTIMATORS[:3])
def test_neither_a_small_task_nor_small_batches_raise_importance(extractor, estimator):
    def total(count, size):
        options = Importance(estimator, batch_size=size, floor=0)
        found = options.estimate(extractor, head, random_lesson(count=count))
        return sum(value.sum() for value in found.values() if value.ndim == 4)

    head = nn.Linear(16, 2)
    usual = total(256, 64)
    assert total(8, 64) < usual / 10
    assert total(256, 8) < 1.5 * usual


@pytest.mark.parametrize("estimator", ESTIMATORS[:3])
def test_linear_layers_are_measured_and_layer_norms_averaged(estimator):
    importance = Importance(estimator).estimate(Perceptron(), nn.Linear(12, 2), random_lesson())
    ones = {name.split(".")[1] for name, value in importance.items() if (value == 1).all()}
    assert ones == {"2", "6"}
    assert importance["layers.1.bias"].std() > 0


@pytest.mark.parametrize(
    ("share", "epochs", "full_rate"), [(0.99, 100, 99), (0.8, 5, 4), (0.55, 100, 55), (0.9, 1, 1)]
)
def test_the_rate_decays_after_a_share_of_the_epochs(share, epochs, full_rate):
    factors = [OptimizerFactory(decay_at=(share,)).factor(epoch, epochs) for epoch in range(epochs)]
    assert factors == [1] * full_rate + [0.1] * (epochs - full_rate)
