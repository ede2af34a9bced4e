import pytest
import torch

from rp2f.methods import muon
from rp2f.methods.muon import Muon, orthogonalised


def by_singular_values(matrix):
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.square().sum().sqrt()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (1, 5)])
def test_only_the_singular_values_change_and_they_end_near_one(shape):
    matrix = 50 * torch.randn(shape, dtype=torch.float64)
    torch.testing.assert_close(found := orthogonalised(matrix), by_singular_values(matrix))
    assert (torch.linalg.svdvals(found) - 1).abs().max() < 0.35


def test_no_gradient_gives_no_step():
    assert not orthogonalised(torch.zeros(3, 4)).any()


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-6), (True, 0.03)])
def test_kernels_take_muons_steps_and_other_weights_sgds(monkeypatch, half, tolerance):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: half)
    layer = torch.nn.Conv2d(3, 5, (2, 3)).double()
    kernel, bias = (weight.detach().clone() for weight in layer.parameters())
    optimizer = Muon([{"params": [*layer.parameters()], "lr": 0.1}], 2, 0.5, weight_decay=0.3)
    mean, velocity = 0, 0
    for _ in range(3):
        layer.weight.grad = gradient = torch.randn_like(kernel)
        layer.bias.grad = torch.randn_like(bias)
        mean = 0.8 * mean + 0.2 * gradient
        step = by_singular_values((0.8 * mean + 0.2 * gradient).flatten(1)).view_as(kernel)
        kernel = (1 - 0.2 * 0.3) * kernel - 0.2 * step
        slope = layer.bias.grad + 0.3 * bias
        velocity = 0.5 * velocity + slope
        bias = bias - 0.1 * (slope + 0.5 * velocity)
        optimizer.step()
        assert layer.weight.grad is gradient
    torch.testing.assert_close(layer.weight.detach(), kernel, rtol=0, atol=tolerance)
    torch.testing.assert_close(layer.bias.detach(), bias)
