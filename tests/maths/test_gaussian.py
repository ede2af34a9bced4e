import numpy as np
import pytest
import torch
from sklearn.covariance import oas
from torch.distributions import MultivariateNormal
from torch.nn import functional as F

from rp2f.maths.gaussian import Discriminant, Moments, familiarity, shrinkage


@pytest.fixture
def points():
    labels = torch.arange(90) % 5
    mixing, centres = torch.randn(7, 7).double(), torch.randn(5, 7).double()
    return torch.randn(90, 7).double() @ mixing + centres[labels] + 10, labels


def moments_of(features, labels, classes=5):
    empty = Moments.zeros(classes, features.shape[1])
    return empty.with_images(features, labels, torch.ones_like(labels))


def assert_same(one, other):
    torch.testing.assert_close(vars(one), vars(other))


def shrunk(scatter, freedom, share=None):
    covariance = scatter / freedom
    share = share or shrinkage(covariance, freedom)
    return (1 - share) * covariance + share * covariance.trace() / 7 * torch.eye(7), share


def test_the_sums_equal_numpy_class_by_class(points):
    features, labels = points
    moments, members = moments_of(*points), [features[labels == c].numpy() for c in range(5)]
    np.testing.assert_allclose(moments.means(), [rows.mean(axis=0) for rows in members])
    pooled = sum(len(rows) * np.cov(rows.T, bias=True) for rows in members)
    np.testing.assert_allclose(moments.scatter(), pooled)
    assert moments.freedom == 85


def test_adding_taking_away_combining_and_mapping_equal_the_sums_of_the_images(points):
    (features, labels), whole, same = points, moments_of(*points), torch.arange(5)
    first, second = moments_of(features[:31], labels[:31]), moments_of(features[31:], labels[31:])
    assert_same(first.plus(second, same), whole)
    assert_same(whole.plus(second, same, -1), first)
    assert_same(whole.with_images(features[:31], labels[:31], -torch.ones(31)), second)
    assert_same(Moments.zeros(3, 7).plus(whole, same // 2), moments_of(features, labels // 2, 3))
    drift = torch.randn(7, 7).double()
    assert_same(whole.mapped(drift), moments_of(F.linear(features, drift), labels))


def test_an_erased_class_leaves_only_its_scatter(points):
    whole = moments_of(*points)
    fewer = whole.first(3)
    torch.testing.assert_close(fewer.means(), whole.means()[:3])
    torch.testing.assert_close(fewer.scatter(), whole.scatter())
    assert fewer.freedom == 85


def test_for_equal_classes_the_discriminant_is_bayes_rule(points):
    moments = moments_of(*points)
    normal = MultivariateNormal(moments.means(), shrunk(moments.scatter(), 85)[0])
    logits = F.linear(points[0], *Discriminant(moments).linear())
    torch.testing.assert_close(logits.softmax(1), normal.log_prob(points[0][:, None]).softmax(1))


def test_the_shrinkage_is_scikit_learns_oas(points):
    features = points[0].numpy()
    share = shrinkage(torch.tensor(np.cov(features.T)), 89)
    assert share == pytest.approx(oas(features)[1], rel=0.02)


def test_a_learnt_images_distances_are_those_from_sums_without_it(points):
    """The sphere, its share and the degrees of freedom stay those of all images."""
    (features, labels), whole = points, moments_of(*points)
    learnt_as = labels.where(torch.arange(90) % 2 == 0, -1)
    found = Discriminant(whole).distances(features, learnt_as)
    covariance, share = shrunk(whole.scatter(), 85)
    for row in range(10):
        others = (torch.arange(90) != row) | (learnt_as < 0)
        rest = moments_of(features[others], labels[others])
        own = covariance + (1 - share) * (rest.scatter() - whole.scatter()) / 85
        gaps = features[row] - rest.means()
        torch.testing.assert_close(found[row], (gaps @ own.inverse() * gaps).sum(dim=1))


def test_classes_of_few_images_are_not_drowned_by_the_others():
    centres, unseen = torch.randn(10, 200).double() / 4, torch.arange(3000) % 10
    labels = torch.repeat_interleave(torch.tensor([100, 3] * 5))
    moments = moments_of(centres[labels] + torch.randn(len(labels), 200), labels, 10)
    queries, solved = centres[unseen] + torch.randn(3000, 200), Discriminant(moments)
    plain = torch.cdist(solved.whitened(queries), solved.whitened(moments.means())).argmin(dim=1)
    before, after = (x == unseen for x in (plain, F.linear(queries, *solved.linear()).argmax(1)))
    assert after[1::2].double().mean() > before[1::2].double().mean() + 0.15
    assert after.double().mean() > before.double().mean() + 0.05


@pytest.mark.parametrize("others", [3, 100, 3000])
def test_a_class_of_three_keeps_its_recall_beside_a_class_of_any_size(others):
    scales, recalls = torch.arange(1, 201).double() ** -0.5, []
    for _ in range(8):
        centres = 0.5 * torch.randn(2, 200) * scales**1.4
        labels, asked = torch.tensor([0] * 3 + [1] * others), torch.arange(400) % 2
        moments = moments_of(centres[labels] + torch.randn(len(labels), 200) * scales, labels, 2)
        queries = centres[asked] + torch.randn(400, 200) * scales
        right = F.linear(queries, *Discriminant(moments).linear()).argmax(dim=1) == asked
        recalls.append(right.view(-1, 2).double().mean(dim=0))
    assert torch.stack(recalls).mean(dim=0).min() > 0.6


def test_with_one_image_a_class_the_nearest_decides():
    images, queries = torch.randn(4, 6).double(), torch.randn(50, 6).double()
    logits = F.linear(queries, *Discriminant(moments_of(images, torch.arange(4), 4)).linear())
    assert torch.equal(logits.argmax(dim=1), torch.cdist(queries, images).argmin(dim=1))


def test_familiarity_compares_the_two_nearest_classes():
    distances = torch.tensor([[8.0, 2.0, 9.0], [5.0, 5.0, 50.0], [0.0, 3.0, 1.0]])
    assert familiarity(distances).tolist() == [0.75, 0, 1]


def test_leaving_a_group_out_equals_solving_again_with_the_same_pull():
    features, labels = (
        torch.randn(60, 7).double() @ torch.randn(7, 7).double(),
        torch.arange(60) % 3,
    )
    whole = Moments.zeros(3, 7).with_images(features, labels, torch.ones(60))
    group, asked, solved = features[1:16:3], torch.randn(4, 7).double(), Discriminant(whole)
    rest = [features[labels == 0], features[16::3], features[labels == 2]]
    covariance = whole.scatter() / 57
    share, sphere = shrinkage(covariance, 57), covariance.diagonal().mean() * torch.eye(7)
    scatter = sum(own.T.cov() * (len(own) - 1) for own in rest)
    precision = ((1 - share) * scatter / 57 + share * sphere).inverse()
    gaps = asked[:, None] - torch.stack([own.mean(dim=0) for own in rest])
    groups, own = solved.whitened(group).expand(4, -1, -1), torch.ones(4, dtype=torch.long)
    found = solved.distances_without(solved.whitened(asked), groups, own)
    torch.testing.assert_close(found, (gaps @ precision * gaps).sum(dim=2))
