"""EFT, FAS, MIND and DCPOC."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness import changed, curves, random_lesson, snapshot, succeed, tiny_fit
from method_setups import around_task_two, batch_of, built, gradients, pixels_of
from rp2f.methods import DCPOC
from rp2f.methods.dcpoc import Autoencoder
from rp2f.methods.eft import Adapter
from rp2f.methods.fas import decompose
from rp2f.methods.mind import FREE


@pytest.mark.parametrize(
    ("method", "private"),
    [("eft", "adapters"), ("fas", "original1"), ("mind", "conv"), ("dcpoc", "coders.2")],
)
def test_a_task_trains_its_own_weights_and_no_old_answer_changes_by_a_bit(images, method, private):
    before, after = around_task_two(images, method, "--optimizer.weight_decay", 0.1)
    pixels, _ = pixels_of(images, 0)
    assert torch.equal(before(pixels), after(pixels)[:, :2])
    moved = changed(snapshot(before), after) & dict(after.named_parameters()).keys()
    assert any(private in name for name in moved)


@pytest.mark.parametrize("channels", [16, 64])
def test_an_adapter_has_90_parameters_a_channel_and_starts_as_the_identity(channels):
    adapter, maps = Adapter(channels), torch.randn(2, channels, 4, 4)
    assert sum(weight.numel() for weight in adapter.parameters()) == 90 * channels
    torch.testing.assert_close(adapter(maps), maps)


def test_one_hot_atoms_make_an_ordinary_convolution_and_get_a_gradient_in_every_step():
    layer, maps = nn.Conv2d(2, 4, 3, bias=False), torch.randn(2, 2, 5, 5)
    decompose(layer, torch.eye(9).view(9, 3, 3))
    parts = layer.parametrizations.weight
    for _ in range(2):
        nn.init.normal_(parts.original0)
        torch.testing.assert_close(layer(maps), F.conv2d(maps, parts.original0.view(4, 2, 3, 3)))
        assert torch.autograd.grad(layer(maps).sum(), parts.original1)[0].all()


def test_mind_gives_each_task_an_equal_share_for_good(images):
    before, after = around_task_two(images, "mind")
    for name, owner in after.owners.read().items():
        assert [(owner == task).sum() for task in range(2)] == [owner.numel() // 3] * 2
        assert torch.equal(owner == 0, before.owners.read()[name] == 0)
        assert not after.layers[name].weight[owner == FREE].any()


def test_minds_student_follows_its_teacher(images):
    gaps = []
    for weight in (5, 1e-6):
        options = ["--config", "mind", "--method.weight", weight, "--trainer.max_epochs", 4]
        succeed(*tiny_fit(images, weight, *options, "--stop_after_task", 1))
        gaps.append(curves(Path(str(weight)))["loss/distillation"][-1][1] / weight)
    assert gaps[0] < gaps[1] / 3


@pytest.mark.parametrize("size", [(8, 8), (32, 32), (64, 64), (30, 100)])
def test_an_autoencoder_follows_the_image_size_and_samples_in_training_alone(size):
    coder, images = Autoencoder(size, 1, 4), torch.rand(2, 3, *size)
    assert coder.decode(torch.randn(2, 4)).shape == images.shape
    assert not torch.equal(coder(images)[0], coder(images)[0])
    assert torch.equal(coder.eval()(images)[0], coder(images)[0])


@pytest.mark.parametrize("spread", [-200.0, 200.0])
def test_a_runaway_variance_leaves_an_autoencoders_gradients_finite(spread):
    coder = Autoencoder((8, 8), 1, 4)
    nn.init.constant_(coder.encoder[-1].bias[4:], spread)
    error, divergence = coder(torch.rand(2, 3, 8, 8))
    assert gradients((error + 0 * divergence).sum(), coder).isfinite().all()


def dcpoc(**options):
    method, lesson = built(DCPOC(latent=4, **options), 2, 2, dtype=torch.float32), random_lesson(1)
    method.eval().begin_task(lesson)
    return method, lesson


def test_dcpocs_terms_equal_a_loop_over_the_classes():
    method, lesson = dcpoc(inner_radius=0.1, outer_radius=2, contrast_weight=0.5)
    batch = batch_of(lesson)
    errors, decoded = -method(batch.images), -method(method.earlier.read()["decoded"])
    expected = dict.fromkeys(["reconstruction", "contrast", "comparison"], 0)
    for label in range(2):
        own, others = errors[batch.labels == label], errors[batch.labels != label]
        expected["reconstruction"] += (own[:, 2 + label] - 19.2).relu().mean()
        expected["contrast"] += 0.5 * (384 - others[:, 2 + label]).relu().mean()
        expected["comparison"] += 0.1 * (own[:, 2 + label, None] - own[:, :2]).relu().mean()
    losses = method.losses(batch, lesson)
    assert all(expected.values())
    torch.testing.assert_close({name: losses[name] for name in expected}, expected)
    sampled = (384 - decoded[:, 2:]).relu().sum(dim=1) / 2
    assert sampled.min() <= losses["decoded"] <= sampled.max()


def test_far_negatives_give_no_gradient_and_an_absent_class_no_nan():
    method, lesson = dcpoc(outer_radius=1e-6)
    batch = batch_of(lesson)
    losses = method.losses(batch._replace(labels=0 * batch.labels), lesson)
    assert all(term.isfinite() for term in losses.values())
    assert not gradients(losses["contrast"] + losses["decoded"], method).any()


def test_contrast_pushes_the_other_classs_images_away(images):
    def error(weight):
        options = ["--method.lr", 0.01, "--method.outer_radius", 1, "--method.contrast_weight"]
        method, _ = around_task_two(images, "dcpoc", *options, weight)
        pixels, labels = pixels_of(images, 0)
        return -method.train()(pixels).gather(1, 1 - labels[:, None]).mean()

    assert error(1) > 1.5 * error(0)
