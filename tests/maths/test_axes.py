import numpy as np
import pytest
import torch

from rp2f.maths.axes import Group, pooled, widened


def leading_part(features, rank):
    variances, axes = np.linalg.eigh(np.cov(features.numpy().T, bias=True))
    return axes[:, -rank:] * variances[-rank:] @ axes[:, -rank:].T


@pytest.mark.parametrize(("images", "rank"), [(40, 3), (6, 3), (2, 5), (40, 12)])
def test_pooled_axes_are_the_leading_part_of_the_covariance_of_all_images(images, rank):
    features = torch.randn(images, 9).double() * torch.arange(1, 10)
    features[: images // 3] += 5
    found = pooled([*map(Group.of, features.tensor_split([max(1, images // 3)]))], rank)
    assert (found.images, found.axes.shape) == (images, (rank, 9))
    torch.testing.assert_close(found.mean, features.mean(dim=0))
    np.testing.assert_allclose(found.axes.T @ found.axes, leading_part(features, rank), atol=1e-9)


def test_widened_covariances_equal_their_explicit_inverses_and_determinants():
    axes = torch.randn(4, 3, 7).double()
    directions, log_determinants = widened(axes)
    covariances = np.eye(7) + (axes.mT @ axes).numpy()
    inverses = np.eye(7) - (directions.mT @ directions).numpy()
    np.testing.assert_allclose(inverses, np.linalg.inv(covariances), atol=1e-9)
    np.testing.assert_allclose(log_determinants, np.linalg.slogdet(covariances).logabsdet)
