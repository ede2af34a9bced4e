"""Each class's axes, the allowance for a drift map's errors, and what a benchmark's model keeps."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal

import rp2f as package
from harness import (
    assert_same_run,
    finish_despite_interruptions,
    folder_fit,
    opened,
    predicted,
    results,
    succeed,
    tensors,
    tiny_fit,
    write_folders,
)
from rp2f.config.options import Pooling
from rp2f.data.features import FeatureLookup
from rp2f.index.image_index import ImageIndex, Use
from rp2f.index.image_set import ImageSet
from rp2f.maths.regression import Pairs
from rp2f.networks import ResNet
from rp2f.readouts.class_statistics import ClassStatistics, StatisticsPart, update_statistics
from rp2f.readouts.gaussian_head import GaussianHead

OPTIONS = ("--readout.class_axes", 3, "--readout.drift_errors", "true", "--readout.power", 0.75)
OPTIONS += ("--readout.inner_features", "true", "--readout.task_heads", "false")


def with_images(statistics, index, features, labels):
    """Add rows to statistics as if each were an image's features. Return the index too."""
    digests = torch.randint(2**62, (len(labels), 2))
    more = ImageIndex.of(digests, labels, torch.full_like(labels, Use.TRAIN))
    grown = index.including(more).with_decisions(digests[:, 1], learns_held_out=False)
    lookup = FeatureLookup(ImageSet.empty([]), None, None).including(
        digests[:, 1], features.float()
    )
    part = StatisticsPart(statistics, index, torch.arange(len(statistics.staleness)))
    return update_statistics(grown, int(grown.labels.max()) + 1, [part], lookup), grown


def statistics_of(features, labels, rank):
    empty = ClassStatistics.empty(features.shape[1], rank)
    return with_images(empty, ImageIndex.empty(), features, labels)


def head_of(statistics, index):
    (head := GaussianHead()).fit(statistics, index, torch.device("cpu"), in_series=False)
    return head


def cigars(count, width=8):
    """Three classes with nearly one mean, each drawn out along an axis of its own."""
    labels = torch.arange(count) % 3
    own = torch.eye(width)[labels]
    return torch.randn(count, width) * (1 + 5 * own) + 0.2 * own, labels


def test_the_head_is_the_gaussian_likelihood_under_each_classes_widened_covariance():
    features, labels = cigars(300)
    head, points = head_of(*statistics_of(features, labels, 2)), cigars(20)[0]
    shared, expected = torch.linalg.inv(head.statistics.solved.whitening), []
    for label in range(3):
        own = features[labels == label].double()
        variances, axes = torch.linalg.eigh(own.T.cov(correction=0))
        covariance = shared @ shared.T + 0.25 * axes[:, -2:] * variances[-2:] @ axes[:, -2:].T
        expected.append(MultivariateNormal(own.mean(dim=0), covariance).log_prob(points))
    found = head(points) * head.get_buffer("log_temperature").exp()
    expected = torch.stack(expected, dim=1).log_softmax(dim=1).float()
    torch.testing.assert_close(found.log_softmax(dim=1), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("rank", "least", "most"), [(0, 0.2, 0.45), (1, 0.7, 1)])
def test_axes_tell_apart_classes_that_differ_only_in_shape(rank, least, most):
    head, (points, labels) = head_of(*statistics_of(*cigars(900), rank)), cigars(900)
    assert least < (head(points).argmax(dim=1) == labels).float().mean() < most


def test_axes_follow_a_drift_and_take_in_later_images():
    (features, labels), drift = cigars(600, width=4), torch.randn(4, 4).double()
    moved = features @ drift.T.float() + 3 * (torch.arange(600) >= 400)[:, None]
    statistics, index = statistics_of(features[:400], labels[:400], 4)
    axes = with_images(statistics.mapped(drift), index, moved[400:], labels[400:])[0].axes
    expected = torch.stack([moved[labels == label].T.cov(correction=0) for label in range(3)])
    torch.testing.assert_close(axes.mT @ axes, expected, atol=1e-3, rtol=1e-4)


def test_a_maps_errors_are_those_of_refitting_without_each_row():
    x, y = torch.randn(2, 30, 5).double()
    weight, errors = Pairs.of(x, y).map_and_errors(x, y, pull=0.1)
    torch.testing.assert_close(weight, Pairs.of(x, y).ridge_towards_identity(0.1))
    prior, x, y, missed = 0.1 * x.numpy().var(0).sum() * np.eye(5), x.numpy(), y.numpy(), []
    for row in range(30):
        a, b = np.delete(x, row, axis=0), np.delete(y, row, axis=0)
        missed.append(y[row] - x[row] @ np.linalg.solve(a.T @ a + prior, a.T @ b + prior))
    np.testing.assert_allclose(errors, np.array(missed).T @ missed / 30, atol=1e-5)


def test_errors_widen_the_covariance_and_make_old_classes_stale_until_new_images_come():
    (features, labels), errors = cigars(300), torch.linspace(0.1, 2, 8).double().diag()
    fresh, index = statistics_of(features, labels, 0)
    stale = fresh.with_errors(errors)
    torch.testing.assert_close(stale.moments.means(), fresh.moments.means())
    torch.testing.assert_close(stale.moments.scatter() - fresh.moments.scatter(), 4 * 297 * errors)
    size = (stale.solved.whitening @ errors @ stale.solved.whitening.T).trace()
    later, index = with_images(stale, index, features[:200], torch.arange(200) % 2 * 3)
    torch.testing.assert_close(later.staleness, size * torch.tensor([0.5, 1, 1, 0]).double())
    head = head_of(later, index)
    bias = head.get_buffer("bias") * head.get_buffer("log_temperature").exp()
    allowance = bias - later.solved.linear()[1]
    torch.testing.assert_close(allowance, 0.0075 * later.staleness, atol=1e-5, rtol=0)


def test_inner_features_are_means_of_what_each_stages_last_convolution_sees():
    network, images = ResNet(14, 4).eval(), torch.rand(2, 3, 16, 16)
    x, expected = network.stem(images), []
    for first, last in network.stages:
        inner, x = last.bn1(last.conv1(first(x))).relu(), last(first(x))
        side = 1 if last is network.stages[-1][1] else 2
        cells = inner.unflatten(3, (side, -1)).unflatten(2, (side, -1))
        expected.append(cells.mean(dim=(3, 5)).flatten(1))
    found = network.forward_with({}, images, Pooling(inner_features=True, power=0.5))
    torch.testing.assert_close(found, torch.cat([network(images), *expected], dim=1).sqrt())


def test_a_power_keeps_the_signs_of_features():
    network = ResNet(8, 4)
    network.forward = lambda images: torch.tensor([[-16.0, 0.0, 81.0]])
    found = network.forward_with({}, torch.zeros(1), Pooling(power=0.75))
    torch.testing.assert_close(found, torch.tensor([[-8.0, 0.0, 27.0]]))


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("axes")
    succeed(*tiny_fit(images, folder, *OPTIONS, "--readouts", "[fitted, oracle]"))
    return folder


def test_a_benchmarks_model_keeps_no_feature_of_an_image_and_counts_what_it_keeps(run):
    stored = tensors(run, "")
    assert stored["statistics.features"].numel() == stored["photos.kept"].sum() == 0
    counted = ("method.", "readouts.fitted.", "statistics.")
    numbers = sum(each.numel() for name, each in stored.items() if name.startswith(counted))
    assert results(run)["stored_numbers"] == numbers
    staleness = stored["statistics.staleness"]
    assert staleness[0] > staleness[2] > staleness[4] == 0


def test_a_reopened_model_has_the_same_axes_in_each_readout(run):
    model = opened(run)
    stored = tensors(run, "readouts.")
    assert not any("fitted" in name and "axes" in name for name in stored)
    for readout in model.readouts.values():
        assert readout.gaussians.get_buffer("axes_weight").shape[0] == 6 * 3
    succeed("test", "--ckpt_path", run, "--output", "results.json")
    again, first = results(Path()), results(run)
    for name, scores in first["readouts"].items():
        assert again["readouts"][name]["class_il"]["acc"] == scores["class_il"]["acc"]


@pytest.mark.slow
def test_a_stream_with_axes_resumes_exactly(images):
    stream = ("--data.scenario", "blurry", "--data.window", 16, "--method.period", 2, *OPTIONS)
    succeed(*tiny_fit(images, "whole", *stream))
    finish_despite_interruptions(tiny_fit(images, "cut", *stream), Path("cut"))
    assert_same_run(Path("whole"), Path("cut"))


@pytest.mark.parametrize("fit", [tiny_fit, folder_fit])
def test_a_model_with_axes_takes_edits_and_more_photos_and_still_rejects(images, fit):
    succeed(*fit(images, "v1", *OPTIONS))
    succeed("edit", "--ckpt_path", "v1", "--remove", "bee", "--run_dir", "v2")
    before, after = (tensors(Path(name), "")["statistics.axes"] for name in ("v1", "v2"))
    assert after.equal(before[[0, 2, 3, 4, 5]])
    assert all(
        row["familiarity"] for row in predicted(Path("v2"), images / "test", "--reject", 0.1)
    )
    more = write_folders(Path("more"), ["ant"], seed=1)
    succeed("learn", "--ckpt_path", "v2", "--data.root", more, "--run_dir", "v3")
    grown = tensors(Path("v3"), "")["statistics.axes"]
    assert grown[1:].equal(after[1:]) and not grown[0].equal(after[0])


def test_a_few_photos_do_not_calibrate_a_benchmarks_model_anew(finished):
    model = package.load(finished())
    photos = [*np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)]
    before, after = (each.fitted.gaussians.read() for each in (model, model.learn({"owl": photos})))
    assert len(after["bias"]) == len(before["bias"]) + 1
    assert all(after[name].equal(before[name]) for name in ("log_temperature", "familiarities"))
