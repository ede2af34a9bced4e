import pytest
import torch

from rp2f.maths.projection import (
    extended_basis,
    null_space_projector,
    shrunk_projector,
    without_conflict,
)


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def test_one_conflict_is_projected_out_and_agreement_is_left_alone():
    old, gradient = normal(1, 9), normal(9)
    gradient *= -(old[0] @ gradient).sign()
    expected = gradient - (old[0] @ gradient) / old[0].square().sum() * old[0]
    torch.testing.assert_close(without_conflict(gradient, old, 0, 0), expected)
    assert torch.equal(without_conflict(-gradient, old, 0.5, 1e-3), -gradient)


@pytest.mark.parametrize("margin", [0, 0.5])
def test_several_conflicts_meet_the_dual_problems_optimality_conditions(margin):
    for _ in range(20):
        old = normal(4, 9)
        gradient = normal(9) - 2 * old[0] - old[1]
        turned = without_conflict(gradient, old, margin, ridge=1e-3)
        dual = torch.linalg.lstsq(old.T, turned - gradient).solution
        slope = old @ turned + 1e-3 * dual
        assert (dual >= margin - 1e-8).all()
        assert (slope >= -1e-8).all()
        assert abs(slope @ (dual - margin)) < 1e-7


def test_the_basis_stays_orthonormal_and_takes_the_fewest_directions():
    basis = normal(12, 0)
    for _ in range(3):
        inputs = normal(12, 12).mul(0.4 ** torch.arange(12)) @ normal(12, 50)
        earlier, basis = basis, extended_basis(basis, inputs @ inputs.T, 0.95)
        held = (basis.T @ inputs).square().sum(dim=1).cumsum(dim=0) / inputs.square().sum()
        assert held[-1] >= 0.95 > held[-2]
        torch.testing.assert_close(basis.T @ basis, torch.eye(basis.shape[1]).double())
        assert torch.equal(basis[:, : earlier.shape[1]], earlier)
    assert torch.equal(extended_basis(basis, inputs @ inputs.T, 0.95), basis)


@pytest.mark.parametrize("small", [[0.009, 0.002, 0.001], [1e-12, 0, -1e-12]])
def test_the_null_space_leaves_out_the_strong_directions_and_has_unit_norm(small):
    directions = torch.linalg.qr(normal(6, 6)).Q
    covariance = directions * torch.tensor([5, 1, 0.011, *small]) @ directions.T
    free = directions[:, 3:]
    torch.testing.assert_close(null_space_projector(covariance, 10), free @ free.T / 3**0.5)


def test_the_recursion_equals_the_inverse_over_all_rows():
    rows, identity = normal(12, 7), torch.eye(7).double()
    projector = identity
    for block in rows.split(5):
        projector = shrunk_projector(projector, block, 0.3)
    torch.testing.assert_close(projector, (identity + rows.T @ rows / 0.3).inverse())
