import pytest
import torch

from rp2f.methods import MAS, MUC
from rp2f.networks import ResNet
from rp2f.networks.linear import use_onednn
from rp2f.networks.store import TensorStore


@pytest.mark.parametrize(
    ("depth", "width", "parameters", "features"), [(18, 64, 11_168_832, 512), (32, 16, 466_256, 64)]
)
def test_resnets_have_their_published_sizes(depth, width, parameters, features):
    network = ResNet(depth, width)
    assert sum(weight.numel() for weight in network.parameters()) == parameters
    assert network(torch.rand(2, 3, 16, 16)).shape == (2, network.features) == (2, features)


def test_resnet_32_with_heads_has_the_sizes_that_muc_publishes():
    for sides, parameters in ((0, 472_756), (3, 492_256)):
        method = MUC(MAS(), sides)
        method.build(ResNet(32, 16))
        for _ in range(5):
            method.add_task(20)
        assert sum(weight.numel() for weight in method.parameters()) == parameters


def test_kaiming_weights_have_a_variance_of_two_over_the_fan_out():
    weight = ResNet(8, 16, kaiming=True).stages[2][0].conv1.weight  # 32 channels in, 64 out
    assert weight.var().item() == pytest.approx(2 / (64 * 9), rel=0.05)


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


def test_onednn_gives_a_linear_layers_outputs(monkeypatch):
    monkeypatch.setattr("rp2f.networks.linear._SUITS_ONEDNN", torch.backends.mkldnn.is_available())
    for bias in (True, False):
        layer, inputs = torch.nn.Linear(12, 7, bias=bias), torch.randn(3, 12, 5).mT
        expected = layer(inputs)
        use_onednn(layer)
        with torch.no_grad():
            torch.testing.assert_close(layer(inputs), expected)
        assert type(layer) is not torch.nn.Linear and layer(inputs).requires_grad
