import pytest
import torch

from rp2f.networks import ResNet
from rp2f.networks.store import TensorStore


@pytest.mark.parametrize(
    ("depth", "width", "parameters", "features"), [(18, 64, 11_168_832, 512), (32, 16, 466_256, 64)]
)
def test_resnets_have_their_published_sizes(depth, width, parameters, features):
    network = ResNet(depth, width)
    assert sum(weight.numel() for weight in network.parameters()) == parameters
    assert network(torch.rand(2, 3, 16, 16)).shape == (2, network.features) == (2, features)


def test_a_narrow_shortcut_has_the_gradient_of_a_strided_convolution():
    layer, images = ResNet(8, 3).stages[1][0].shortcut[0], torch.rand(16, 3, 7, 8)
    expected = torch.conv2d(images.double(), layer.weight.double(), stride=2).square().sum()
    (gradient,) = torch.autograd.grad(expected, layer.weight)
    layer(images.to(memory_format=torch.channels_last)).square().sum().backward()
    torch.testing.assert_close(layer.weight.grad, gradient, rtol=1e-4, atol=1e-4)


def test_a_store_loads_whatever_was_saved():
    source, target = TensorStore(), TensorStore()
    source.write({"a.b": torch.arange(3.0)})
    target.write({"a.b": torch.zeros(7), "c": torch.zeros(1)})
    target.load_state_dict(source.state_dict())
    torch.testing.assert_close(target.read(), {"a.b": torch.arange(3.0)})
