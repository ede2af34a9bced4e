import numpy as np
import pytest
import torch
from sklearn.covariance import oas
from torch.distributions import MultivariateNormal
from torch.nn import functional as F

from rp2f.maths.gaussian import Gaussians


@pytest.fixture
def points():
    labels = torch.arange(90) % 5
    mixing, centres = torch.randn(7, 7).double(), torch.randn(5, 7).double()
    return torch.randn(90, 7).double() @ mixing + centres[labels] + 10, labels


def assert_same(one, other):
    torch.testing.assert_close(vars(one), vars(other))


def test_the_fit_equals_numpy_class_by_class(points):
    features, labels = points
    fitted, members = Gaussians.fit(*points, 5), [features[labels == c].numpy() for c in range(5)]
    np.testing.assert_allclose(fitted.means, [rows.mean(axis=0) for rows in members])
    pooled = sum(len(rows) * np.cov(rows.T, bias=True) for rows in members) / 90
    np.testing.assert_allclose(fitted.covariance, pooled)


def test_joining_and_mapping_equal_a_fit_to_the_images_themselves(points):
    features, labels = points
    old = labels < 2
    first = Gaussians.fit(features[old], labels[old], 2)
    second = Gaussians.fit(features[~old], labels[~old] - 2, 3)
    assert_same(first.joined(second), Gaussians.fit(*points, 5))
    drift = torch.randn(7, 7).double()
    expected = Gaussians.fit(F.linear(features, drift), labels, 5)
    assert_same(Gaussians.fit(*points, 5).mapped(drift), expected)


def test_the_discriminant_is_bayes_rule(points):
    fitted = Gaussians.fit(*points, 5)
    share, sphere = fitted.shrinkage(), torch.eye(7) * fitted.covariance.trace() / 7
    covariance = (1 - share) * fitted.covariance + share * sphere
    densities = MultivariateNormal(fitted.means, covariance).log_prob(points[0][:, None])
    logits = F.linear(points[0], *fitted.discriminant())
    torch.testing.assert_close(logits.softmax(dim=1), densities.softmax(dim=1))


def test_the_shrinkage_is_scikit_learns_oas(points):
    features = points[0]
    fitted = Gaussians.fit(features, torch.zeros(90, dtype=torch.long), 1)
    assert fitted.shrinkage() == pytest.approx(oas(features.numpy())[1], rel=0.02)


def test_with_one_image_a_class_the_nearest_decides():
    images, queries = torch.randn(4, 6).double(), torch.randn(50, 6).double()
    logits = F.linear(queries, *Gaussians.fit(images, torch.arange(4), 4).discriminant())
    assert torch.equal(logits.argmax(dim=1), torch.cdist(queries, images).argmin(dim=1))
