"""Residual networks for small images (He et al., 2016)."""

from itertools import accumulate
from typing import Annotated

from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import Range
from rp2f.errors import InputError
from rp2f.networks.backbone import Backbone

# The blocks in each stage. The paper's three-stage networks have n each, at a depth of 6n + 2.
BLOCKS_BY_DEPTH: dict[int, tuple[int, ...]] = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
BLOCKS_BY_DEPTH |= {6 * n + 2: (n, n, n) for n in (1, 2, 3, 5, 7, 9, 18)}


class ResNet(Backbone):
    """A CIFAR ResNet: a 3x3 stem, no max-pooling, basic blocks and global average pooling."""

    grids = (2, 3, 3)

    def __init__(
        self,
        depth: int = 18,
        width: Annotated[int, Range(1, 512)] = 64,
        stem_relu: bool = True,
        kaiming: bool = False,
    ) -> None:
        """
        Args:
            depth: 10, 18 or 34 for four stages; 8, 14, 20, 32, 44, 56 or 110 for three.
            width: Channels of the first stage. Each later stage doubles them.
            stem_relu: Whether a ReLU follows the stem. The RP2F authors' network has none.
            kaiming: Start convolutions from He et al.'s normal distribution by fan-out, as MUC's
                authors do, and not from torch's default.
        """
        if depth not in BLOCKS_BY_DEPTH:
            raise InputError(
                f"backbone.depth must be one of {sorted(BLOCKS_BY_DEPTH)}, not {depth}."
            )
        blocks = BLOCKS_BY_DEPTH[depth]
        super().__init__(features=width * 2 ** (len(blocks) - 1))
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True) if stem_relu else nn.Identity(),
        )
        self.stages = nn.Sequential(_stage(width, width, blocks[0], stride=1))
        for count in blocks[1:]:
            self.stages.append(_stage(width, 2 * width, count, stride=2))
            width *= 2
        for layer in self.modules():
            if kaiming and isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, images: Tensor) -> Tensor:
        return self.stages(self.stem(images)).mean(dim=(2, 3))

    def forward_intermediates(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        _, *maps, last = accumulate(self.stages, lambda x, f: f(x), initial=self.stem(images))
        return last.mean(dim=(2, 3)), maps

    def inner_layers(self) -> list[nn.Module]:
        """Return none for a wide network, which gains little from more features at a cubic cost."""
        if self.features > 256:
            return []
        return [[*stage.children()][-1].get_submodule("conv2") for stage in self.stages]

    def chain(self) -> list[nn.Module]:
        return [self.stem, *(block for stage in self.stages for block in stage.children()), _Pool()]


class _Pool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=(2, 3))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride != 1:
            projection = _NarrowProjection if inputs < 16 else nn.Conv2d
            self.shortcut = nn.Sequential(
                projection(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.shortcut(x)).relu_()


class _NarrowProjection(nn.Conv2d):
    """A strided 1x1 convolution, computed without a stride.

    On the CPU, oneDNN's backward pass corrupts memory when such a layer has channels-last input
    with fewer channels than a vector register holds (uxlfoundation/oneDNN#6035).
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def _stage(inputs: int, outputs: int, count: int, stride: int) -> nn.Sequential:
    rest = (_Block(outputs, outputs, 1) for _ in range(count - 1))
    return nn.Sequential(_Block(inputs, outputs, stride), *rest)
