import torch

from rp2f.maths.fusion import fuse, new_shares


def fused(old, new, old_importance, new_importance):
    shares = new_shares({"w": old_importance}, {"w": new_importance})
    return fuse({"w": old}, {"w": new}, shares)["w"]


def test_weighted_mean_and_old_weight_where_nothing_matters():
    old, new = torch.tensor([0.0, 5.0, 2.0]), torch.tensor([4.0, 9.0, 4.0])
    result = fused(old, new, torch.tensor([3.0, 0.0, 7.0]), torch.tensor([1.0, 0.0, 7.0]))
    assert result.tolist() == [1, 5, 3]


def test_task_by_task_equals_the_closed_form():
    weights, importance = torch.randn(6, 50).double(), torch.rand(6, 50).double()
    running = weights[0]
    for task in range(1, 6):
        running = fused(running, weights[task], importance[:task].sum(0), importance[task])
    torch.testing.assert_close(running, (weights * importance).sum(0) / importance.sum(0))
