"""A network's convolutions, each seen as a matrix that multiplies patches of its input."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.errors import InputError


def convolutions(network: nn.Module, method: str) -> dict[str, nn.Conv2d]:
    """Return the ungrouped convolutions by weight name. They must hold most of the weights."""
    layers = {
        f"{name}.weight": layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and not isinstance(layer.padding, str)
    }
    convolutional = sum(layer.weight.numel() for layer in layers.values())
    if 2 * convolutional <= sum(weight.numel() for weight in network.parameters()):
        raise InputError(
            f"{method} works on convolutions, and most of this backbone's weights are in other "
            "layers. Choose a ResNet."
        )
    return layers


def weights_except(network: nn.Module, names: Mapping[str, object]) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in network.named_parameters() if name not in names}


def patches(layer: nn.Conv2d, inputs: Tensor, *, overlapping: bool = True) -> Tensor:
    """Return a row for each position of the kernel, ordered like `layer.weight.flatten(1)`."""
    assert not isinstance(layer.padding, str)
    stride = layer.stride if overlapping else tuple(map(max, layer.stride, layer.kernel_size))
    columns = F.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, stride)
    return columns.transpose(1, 2).flatten(0, 1)


@contextmanager
def observe_inputs(
    layers: Mapping[str, nn.Module], observe: Callable[[str, Tensor], object]
) -> Iterator[None]:
    """Within the block, call `observe` with a layer's name and input before each layer runs."""

    def hook(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        observe(name, inputs[0])

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(hook, name)))
        yield
