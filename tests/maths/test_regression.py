import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch.nn import functional as F

from rp2f.maths.regression import Pairs, best_ridge, logistic


def test_ridge_matches_scikit_learn_on_the_differences():
    source = torch.randn(60, 5).double() + 3
    target = source @ torch.randn(5, 5).double() - 1
    alpha = 0.3 * source.numpy().var(axis=0).sum()
    reference = Ridge(alpha, fit_intercept=False).fit(source.numpy(), (target - source).numpy())
    weight = Pairs.of(source, target).ridge_towards_identity(0.3)
    np.testing.assert_allclose(weight, reference.coef_ + np.eye(5), atol=1e-9)


def test_ridge_leaves_alone_what_its_rows_do_not_span():
    source = F.pad(torch.randn(60, 2).double() + 3, (0, 3))
    weight = Pairs.of(source, source + torch.randn(60, 5) + 4).ridge_towards_identity(0.3)
    torch.testing.assert_close(weight[:, 2:], torch.eye(5).double()[:, 2:])


def test_ridge_on_dead_features_is_the_identity():
    weight = Pairs.of(torch.zeros(4, 3), torch.zeros(4, 3)).ridge_towards_identity(0.03)
    assert torch.equal(weight, torch.eye(3))


def test_logistic_matches_scikit_learn():
    labels = torch.arange(90) % 3
    features = torch.randn(90, 6).double() + labels[:, None] + 2
    weight, bias = logistic(features, labels, 3, l2=1e-2)
    reference = LogisticRegression(C=1 / (2 * 1e-2 * 90), tol=1e-10, max_iter=1000)
    expected = reference.fit(features.numpy(), labels.numpy()).predict_proba(features.numpy())
    np.testing.assert_allclose((features @ weight.T + bias).softmax(1), expected, atol=1e-3)


@pytest.mark.parametrize("width", [10, 90])
def test_the_best_ridge_is_that_of_solving_for_each(width):
    x = torch.randn(60, width, dtype=torch.float64)
    y = x @ torch.randn(width, 2).double() / width**0.5 + torch.randn(60, 2)

    def error(penalty):
        gram = x[:48].T @ x[:48] + penalty * torch.eye(width)
        weight = torch.linalg.solve(gram, x[:48].T @ y[:48])
        return (x[48:] @ weight - y[48:]).square().sum()

    expected = min((10.0**power for power in range(-8, 9)), key=error)
    assert 0.01 <= expected <= 1e4
    assert best_ridge(x, y, share=0.8) == expected
