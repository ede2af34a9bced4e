"""The parts of the fitted read-out, against plain calculations."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import random_lesson, snapshot
from rp2f.config.options import Pooling, ReadoutOptions
from rp2f.data.features import FeatureLookup, LessonFeatures
from rp2f.index.image_index import ImageIndex, Use, hash_fraction
from rp2f.index.image_set import ImageSet
from rp2f.maths.calibration import calibrated_logistic
from rp2f.maths.regression import Pairs, drift_map, logistic
from rp2f.networks import Backbone, ResNet
from rp2f.networks.network import Network
from rp2f.networks.normalisation import running_statistics
from rp2f.networks.statistics import moved_statistics, recompute_statistics
from rp2f.readouts.base import ReadoutData
from rp2f.readouts.class_statistics import ClassStatistics, StatisticsPart, update_statistics
from rp2f.readouts.fitted import FittedReadout
from rp2f.readouts.gaussian_head import Familiarity, GaussianHead

HEADS_ALONE = ReadoutOptions(gaussian_head=False)


def end_task(readout, network, lesson):
    keys = torch.arange(len(lesson.labels))
    readout.end_task(network, lesson, ReadoutData(ImageIndex.empty(), ImageSet.empty([]), keys))


def head_of(features, labels, held_out=0.0):
    """As if each row were a photo's features."""
    digests = torch.randint(2**62, (len(labels), 2))
    uses = torch.where(hash_fraction(digests[:, 0]) < held_out, Use.HOLDOUT, Use.TRAIN)
    index = (
        ImageIndex.empty()
        .including(ImageIndex.of(digests, labels, uses))
        .with_decisions(digests[:, 1], learns_held_out=False)
    )
    lookup = FeatureLookup(ImageSet.empty([]), None, None).including(
        digests[:, 1], features.float()
    )
    nothing = StatisticsPart(
        ClassStatistics.empty(features.shape[1]), ImageIndex.empty(), labels[:0]
    )
    statistics = update_statistics(index, int(labels.max()) + 1, [nothing], lookup)
    (head := GaussianHead()).fit(statistics, index, torch.device("cpu"), in_series=False)
    return head


@pytest.fixture
def extractor():
    network = ResNet(8, 4)
    recompute_statistics(network, torch.rand(32, 3, 8, 8))
    return network


def test_recomputed_statistics_reproduce_batch_statistics(extractor):
    images = torch.rand(300, 3, 8, 8) * 3
    expected = deepcopy(extractor)(images)
    recompute_statistics(extractor, images)
    torch.testing.assert_close(extractor.eval()(images), expected, rtol=0.01, atol=0.01)


def test_an_unchanged_encoder_moves_no_statistics(extractor):
    moved = moved_statistics(extractor, snapshot(extractor), torch.rand(40, 3, 8, 8) + 1)
    torch.testing.assert_close(moved, running_statistics(extractor))


def test_moved_statistics_undo_rescaled_channels_for_images_never_seen(extractor):
    old_images, old_state = torch.rand(10, 3, 8, 8), snapshot(extractor)
    expected = extractor.eval()(old_images)
    for layer in (extractor.stem[0], extractor.stages[1][0].conv2):
        layer.weight.data *= 1 + 2 * torch.rand(len(layer.weight), 1, 1, 1)
    assert not torch.allclose(extractor(old_images), expected, atol=0.1)
    moved = moved_statistics(extractor, old_state, torch.rand(40, 3, 8, 8) * 2 + 1)
    extractor.load_state_dict(moved, strict=False)
    torch.testing.assert_close(extractor(old_images), expected, rtol=0.01, atol=0.01)


def network_of(extractor):
    network = Network()
    network.build(extractor)
    network.grow([2, 2, 2], (8, 8))
    return network


def test_its_statistics_are_the_mean_of_all_tasks_under_the_newest_weights(extractor):
    network, readout, tasks = network_of(extractor), FittedReadout(HEADS_ALONE), []
    convolution = extractor.stem[0]
    for task in range(3):
        lesson = random_lesson(task, images=random_lesson(task).images // (task + 1) + 40 * task)
        tasks.append(lesson.normalise(lesson.images))
        readout.begin_task(network)
        convolution.weight.data *= 1 + torch.rand(4, 1, 1, 1)
        extractor.train()(tasks[-1])
        end_task(readout, network, lesson)
    found = readout.statistics.read()
    outputs = torch.stack([convolution(images) for images in tasks]).double()
    variances, means = torch.var_mean(outputs, dim=(1, 3, 4))
    torch.testing.assert_close(
        found["stem.1.running_mean"], means.mean(0).float(), rtol=1e-3, atol=1e-4
    )
    torch.testing.assert_close(
        found["stem.1.running_var"], variances.mean(0).float(), rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("depth", [8, 10])
def test_wide_features_are_means_over_windows_of_each_stage(depth):
    network, images = ResNet(depth, 4).eval(), torch.rand(2, 3, 16, 16)
    x, expected = network.stem(images), []
    for stage in network.stages[:-1]:
        x = stage(x)
        half = x.shape[-1] // 2
        starts = (0, half) if stage is network.stages[-2] else (0, half // 2, half)
        windows = [x[..., i : i + half, j : j + half].mean((2, 3)) for i in starts for j in starts]
        expected.append(torch.stack(windows, dim=2).flatten(1))
    found = network.forward_with({}, images, Pooling(network.grids))
    torch.testing.assert_close(found, torch.cat([network(images), *expected], dim=1))


class Linear(Backbone):
    def __init__(self):
        super().__init__(features=6)
        self.first, self.last = nn.Linear(192, 6, bias=False), nn.Linear(6, 6, bias=False)

    def forward(self, images):
        return self.last(self.first(images.flatten(1) - 0.5))


@pytest.mark.parametrize("realigns", [True, False])
def test_a_realigned_head_undoes_a_linear_drift_that_it_sees_on_other_images(realigns):
    network, readout = (
        network_of(Linear()),
        FittedReadout(replace(HEADS_ALONE, realign_heads=realigns)),
    )
    images, answers = torch.rand(50, 3, 8, 8), []
    for task in range(2):
        readout.begin_task(network)
        network.extractor.last.weight.data += 0.3 * torch.randn(6, 6)
        end_task(readout, network, random_lesson(task, count=20_000))
        answers.append(readout(network, images, 0).task_il)
    error = (answers[1] - answers[0]).norm() / answers[0].norm()
    assert error < 0.05 if realigns else error > 0.2


def blobs(count, classes=4, width=60):
    """Overlapping classes, in enough dimensions for a fit to a few of their points to be rash."""
    centres = torch.randn(classes, width, generator=torch.Generator().manual_seed(1)) / 5
    labels = torch.arange(count) % classes
    return (centres[labels] + torch.randn(count, width)).double(), labels


def overconfidence(logits, labels):
    confidence, answers = logits.softmax(dim=1).max(dim=1)
    return (confidence.mean() - (answers == labels).double().mean()).item()


def test_a_solved_head_is_the_logistic_fit_with_calibrated_confidence():
    training, (unseen, labels) = blobs(600), blobs(4000)
    found = F.linear(unseen, *calibrated_logistic(*training, 4, 1e-4))
    raw = F.linear(unseen, *logistic(*training, 4, 1e-4))
    assert torch.equal(found.argmax(dim=1), raw.argmax(dim=1))
    assert abs(overconfidence(found, labels)) < 0.07 < 0.1 < overconfidence(raw, labels)


@pytest.mark.parametrize("held_out", [0, 0.2])
def test_the_gaussian_head_is_calibrated_whether_or_not_its_sample_is_learnt(held_out):
    head, (unseen, truths) = head_of(*blobs(400, 20), held_out), blobs(4000, 20)
    logits = head(unseen.float())
    assert (logits.argmax(dim=1) == truths).double().mean() > 0.15
    assert abs(overconfidence(logits, truths)) < 0.04
    familiarity = Familiarity(head, 0.2)
    rejected = familiarity(unseen.float()) < familiarity.threshold
    assert rejected.double().mean() == pytest.approx(0.2, abs=0.05)


def test_the_statistics_follow_a_drift_that_they_see_only_on_other_classes():
    features, labels = blobs(4000, width=6)
    drifted, old = features @ (torch.eye(6) + 0.3 * torch.randn(6, 6)).double(), labels < 2
    drift = Pairs.of(features[~old], drifted[~old]).ridge_towards_identity(1e-9)
    moved = head_of(features[old], labels[old]).statistics.mapped(drift)
    expected = head_of(drifted[old], labels[old]).statistics
    torch.testing.assert_close(vars(moved.moments), vars(expected.moments), rtol=1e-4, atol=1e-3)
    assert torch.cdist(moved.features.double(), drifted[old]).amin(dim=1).max() < 1e-4


def test_a_narrow_tasks_drift_leaves_other_classes_as_they_were():
    """Two tight classes are pulled apart, with noise that fits nothing."""
    centres, labels = 3 * torch.eye(6, 40).double(), torch.arange(48) % 6
    features, earlier = centres[labels] + 0.02 * torch.randn(48, 40), labels < 4
    old = features[~earlier]
    new = 2 * old + 0.05 * torch.randn_like(old)
    head, _ = calibrated_logistic(features[earlier], labels[earlier], 4, 1e-4)
    statistics = head_of(features[earlier], labels[earlier]).statistics
    before, after = (centres[:4] @ w.T for w in (head, head @ drift_map(new, old, 2)))
    means = statistics.mapped(drift_map(old, new, 2)).moments.means()
    assert (means - centres[:4]).norm(dim=1).max() < 0.15
    assert (after - before).abs().max() < 0.05 * before.abs().max()


def test_features_of_a_large_lesson_are_sampled_fairly(extractor, monkeypatch):
    monkeypatch.setattr("rp2f.data.features._MOST_NUMBERS", 16 * 10)
    lesson = random_lesson(count=60, labels=(torch.arange(60) >= 54).long())
    features = LessonFeatures.of(extractor, lesson)
    assert features.labels.bincount().tolist() == [5, 5]
    expected = extractor.eval()(lesson.normalise(lesson.images[features.rows]))
    torch.testing.assert_close(features.extracted().float(), expected)
