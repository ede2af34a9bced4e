from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import changed, random_lesson, snapshot
from probes import Perceptron
from rp2f.maths.regression import logistic, ridge_towards_identity
from rp2f.methods.parts.alignment import drift_map, realign_heads
from rp2f.methods.parts.features import Features
from rp2f.methods.parts.gaussian_head import GaussianHead
from rp2f.methods.parts.heads import solve_head
from rp2f.methods.parts.importance import Importance
from rp2f.methods.parts.statistics import blend_statistics, move_statistics, recompute_statistics
from rp2f.methods.recipe import Recipe
from rp2f.networks import ResNet
from rp2f.networks.normalisation import running_statistics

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


def test_recomputed_statistics_reproduce_batch_statistics(extractor):
    images = torch.rand(300, 3, 8, 8) * 3
    expected = deepcopy(extractor)(images)
    recompute_statistics(extractor, images)
    torch.testing.assert_close(extractor.eval()(images), expected, rtol=0.01, atol=0.01)


def test_an_unchanged_extractor_moves_neither_statistics_nor_head(extractor):
    statistics, head = running_statistics(extractor), nn.Linear(16, 2)
    before = snapshot(head)
    images = torch.rand(40, 3, 8, 8) + 1
    moved, old, new = move_statistics(extractor, snapshot(extractor), statistics, [images])
    realign_heads([head], drift_map(new, old, 2))
    torch.testing.assert_close(moved, statistics)
    torch.testing.assert_close(head.state_dict(), before)


def test_moved_statistics_undo_rescaled_channels_for_images_never_seen(extractor):
    old_images, old_state = torch.rand(10, 3, 8, 8), snapshot(extractor)
    expected = extractor.eval()(old_images)
    for layer in (extractor.stem[0], extractor.stages[1][0].conv2):
        layer.weight.data *= 1 + 2 * torch.rand(len(layer.weight), 1, 1, 1)
    assert not torch.allclose(extractor(old_images), expected, atol=0.1)
    other_images = [torch.rand(40, 3, 8, 8) * 2 + 1]
    moved, _, _ = move_statistics(extractor, old_state, running_statistics(extractor), other_images)
    extractor.load_state_dict(moved, strict=False)
    torch.testing.assert_close(extractor(old_images), expected, rtol=0.01, atol=0.01)


def test_shared_statistics_are_the_mean_of_all_tasks_under_the_newest_weights(extractor):
    tasks = [torch.rand(40, 3, 8, 8) * task + task for task in (1, 2, 3)]
    convolution, norm = extractor.stem[:2]
    for count, images in enumerate(tasks, start=1):
        old_state = snapshot(extractor)
        convolution.weight.data *= 1 + torch.rand(4, 1, 1, 1)
        recompute_statistics(extractor, images)
        blend_statistics(extractor, old_state, images, own_share=1 / count)
    outputs = torch.stack([convolution(images) for images in tasks]).double()
    variances, means = torch.var_mean(outputs, dim=(1, 3, 4))
    torch.testing.assert_close(norm.running_mean, means.mean(0).float(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(norm.running_var, variances.mean(0).float(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("depth", [8, 10])
def test_fine_features_are_means_over_windows_of_each_stage(depth):
    network, images = ResNet(depth, 4).eval(), torch.rand(2, 3, 16, 16)
    x, expected = network.stem(images), []
    for stage in network.stages[:-1]:
        x = stage(x)
        half = x.shape[-1] // 2
        starts = (0, half) if stage is network.stages[-2] else (0, half // 2, half)
        windows = [x[..., i : i + half, j : j + half].mean((2, 3)) for i in starts for j in starts]
        expected.append(torch.stack(windows, dim=2).flatten(1))
    found = network.under({}, images, wide="fine")
    torch.testing.assert_close(found, torch.cat([network(images), *expected], dim=1))
    assert found.shape[1] == network.features + network.appended("fine")


def test_a_backbone_without_fine_features_gives_its_wide_ones(extractor):
    extractor.fine_features, images = 0, torch.rand(2, 3, 8, 8)
    assert torch.equal(extractor.eval().under({}, images, wide="fine"), extractor(images, True))
    assert extractor.appended("fine") == extractor.inner_features


def test_a_realigned_head_undoes_a_linear_drift():
    head, old = nn.Linear(6, 3), torch.randn(200, 6)
    new = old @ (torch.eye(6) + 0.2 * torch.randn(6, 6))
    expected = head(old)
    realign_heads([head], ridge_towards_identity(new, old, 1e-9))
    torch.testing.assert_close(head(new), expected, rtol=0, atol=1e-4)


def blobs(count, classes=4, width=60):
    """Overlapping classes, in enough dimensions for a fit to a few of their points to be rash."""
    centres = torch.randn(classes, width, generator=torch.Generator().manual_seed(1)) / 5
    labels = torch.arange(count) % classes
    return (centres[labels] + torch.randn(count, width)).double(), labels


def overconfidence(logits, labels):
    confidence, answers = logits.softmax(dim=1).max(dim=1)
    return (confidence.mean() - (answers == labels).double().mean()).item()


def test_a_solved_head_is_the_logistic_fit_with_calibrated_confidence():
    head, training, (unseen, labels) = nn.Linear(60, 4).double(), blobs(300), blobs(4000)
    solve_head(head, *training)
    raw = F.linear(unseen, *logistic(*training, 4, 1e-4))
    assert torch.equal(head(unseen).argmax(dim=1), raw.argmax(dim=1))
    assert abs(overconfidence(head(unseen), labels)) < 0.07 < 0.2 < overconfidence(raw, labels)


def test_the_gaussian_head_is_calibrated_over_two_tasks():
    head, (features, labels), (unseen, truths) = GaussianHead(), blobs(300), blobs(4000)
    for first in (0, 2):
        own = labels // 2 == first // 2
        head.add(features[own], labels[own] - first, 2, torch.device("cpu"))
    logits = head(unseen.float())
    assert (logits.argmax(dim=1) == truths).double().mean() > 0.55
    assert abs(overconfidence(logits, truths)) < 0.07


def test_the_gaussian_head_follows_a_drift_that_it_sees_only_on_other_classes():
    (features, labels), cpu = blobs(4000, width=6), torch.device("cpu")
    drifted = features @ (torch.eye(6) + 0.3 * torch.randn(6, 6)).double()
    old, head, expected = labels < 2, GaussianHead(), GaussianHead()
    head.add(features[old], labels[old], 2, cpu)
    head.follow(ridge_towards_identity(features[~old], drifted[~old], 1e-9))
    expected.add(drifted[old], labels[old], 2, cpu)
    for name in ("means", "covariance"):
        torch.testing.assert_close(head.read()[name], expected.read()[name])


def test_a_narrow_tasks_drift_leaves_other_classes_as_they_were():
    """Two tight classes are pulled apart, with noise that fits nothing."""
    centres, labels, cpu = 3 * torch.eye(6, 40).double(), torch.arange(48) % 6, torch.device("cpu")
    features, earlier = centres[labels] + 0.02 * torch.randn(48, 40), labels < 4
    old = features[~earlier]
    new = 2 * old + 0.05 * torch.randn_like(old)
    head, gaussians = nn.Linear(40, 4).double(), GaussianHead()
    solve_head(head, features[earlier], labels[earlier])
    gaussians.add(features[earlier], labels[earlier], 4, cpu)
    before = head(centres[:4])
    realign_heads([head], drift_map(new, old, 2))
    gaussians.follow(drift_map(old, new, 2))
    assert (gaussians.read()["means"] - centres[:4]).norm(dim=1).max() < 0.15
    assert (head(centres[:4]) - before).abs().max() < 0.05 * before.abs().max()


def test_features_of_a_large_lesson_are_sampled_fairly(extractor, monkeypatch):
    monkeypatch.setattr("rp2f.methods.parts.features._MOST_NUMBERS", 16 * 10)
    lesson = random_lesson(count=60, labels=(torch.arange(60) >= 54).long())
    features = Features.of(extractor, lesson, wide=False)
    assert features.labels.bincount().tolist() == [5, 5]
    expected = extractor.eval()(lesson.normalise(lesson.images[features.rows]))
    torch.testing.assert_close(features.under({}).float(), expected)


@pytest.mark.parametrize(
    ("share", "epochs", "full_rate"), [(0.99, 100, 99), (0.8, 5, 4), (0.55, 100, 55), (0.9, 1, 1)]
)
def test_the_rate_decays_after_a_share_of_the_epochs(share, epochs, full_rate):
    factors = [Recipe(decay_at=(share,)).factor(epoch, epochs) for epoch in range(epochs)]
    assert factors == [1] * full_rate + [0.1] * (epochs - full_rate)
