import numpy as np
import pytest
import torch

from rp2f.maths.losses import discrepancy, distillation, robustness_prior


def test_zero_for_uncorrelated_images_and_for_a_single_one():
    orthogonal = torch.tensor([[1.0, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    assert robustness_prior(orthogonal) == 0
    assert robustness_prior(orthogonal[:1]) == 0


def test_identical_images_give_the_maximum_even_under_float16_autocast():
    with torch.autocast("cpu", torch.float16):
        value = robustness_prior(torch.randn(1, 512).half().expand(5, -1))
    assert value.item() == pytest.approx(511**2, rel=1e-4)


def test_equals_the_scaled_mean_squared_correlation():
    features = torch.rand(7, 20).double()
    correlations = np.corrcoef(features.numpy())[~np.eye(7, dtype=bool)]
    assert robustness_prior(features).item() == pytest.approx(19**2 * (correlations**2).mean())


def test_constant_features_have_a_finite_gradient():
    features = torch.zeros(3, 8, requires_grad=True)
    robustness_prior(features).backward()
    assert features.grad.isfinite().all()


def test_discrepancy_is_zero_for_twins_and_six_over_the_classes_for_three_certain_rivals():
    logits = torch.randn(3, 7, 5).double()
    assert discrepancy(logits[:1].expand(3, -1, -1)) == discrepancy(logits[:1]) == 0
    assert discrepancy(100 * torch.eye(5)[:3, None]).item() == pytest.approx(6 / 5)
    a, b, c = logits.softmax(dim=2)
    expected = sum((x - y).abs().sum(dim=1).mean() / 5 for x, y in ((a, b), (a, c), (b, c)))
    for order in ([0, 1, 2], [2, 0, 1]):
        torch.testing.assert_close(discrepancy(logits[order]), expected)


def test_distilling_the_teachers_own_logits_gives_their_entropy_and_no_gradient():
    logits = torch.randn(7, 5).double().requires_grad_()
    loss = distillation(logits, logits, temperature=2)
    entropy = torch.distributions.Categorical(logits=logits / 2).entropy().mean()
    torch.testing.assert_close(loss, entropy)
    assert torch.autograd.grad(loss, logits)[0].abs().max() < 1e-15
