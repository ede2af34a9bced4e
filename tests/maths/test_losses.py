import numpy as np
import pytest
import torch

from rp2f.maths.losses import robustness_prior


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
