"""Residual networks for small images (He et al., 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.errors import InputError, require_range
from rp2f.networks.backbone import Backbone, Wide

BLOCKS_BY_DEPTH = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    8: (1, 1, 1),
    14: (2, 2, 2),
    20: (3, 3, 3),
    32: (5, 5, 5),
    44: (7, 7, 7),
    56: (9, 9, 9),
    110: (18, 18, 18),
}


class ResNet(Backbone):
    """A CIFAR ResNet: a 3x3 stem, no max-pooling, basic blocks and global average pooling."""

    def __init__(
        self, depth: int = 18, width: int = 64, stem_relu: bool = True, kaiming: bool = False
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
        require_range("backbone.width", width, at_least=1, at_most=512)
        blocks = BLOCKS_BY_DEPTH[depth]
        super().__init__(features=width * 2 ** (len(blocks) - 1))
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True) if stem_relu else nn.Identity(),
        )
        self.stages = nn.Sequential(_stage(width, width, blocks[0], stride=1))
        channels = [width]
        for count in blocks[1:]:
            self.stages.append(_stage(width, 2 * width, count, stride=2))
            width *= 2
            channels.append(width)
        self.inner_features = 2 * 2 * sum(channels[-3:-1])
        self.fine_features = 2 * 2 * channels[-2] + 3 * 3 * sum(channels[:-2])
        for layer in self.modules():
            if kaiming and isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, images: Tensor, wide: Wide = False) -> Tensor:
        """`wide` appends the outputs of the two stages before the last, each pooled to 2x2.

        `fine` appends every stage's before the last, and gives the early ones a 3x3 grid of
        overlapping windows, each half as wide as the image.
        """
        x, inner = self.stem(images), []
        for index, stage in enumerate(self.stages, start=-len(self.stages)):
            x = stage(x)
            if wide == "fine" and index < -2:
                inner.append(F.avg_pool2d(F.adaptive_avg_pool2d(x, 4), 2, stride=1).flatten(1))
            elif wide and index in (-3, -2):
                inner.append(F.adaptive_avg_pool2d(x, 2).flatten(1))
        return torch.cat([x.mean(dim=(2, 3)), *inner], dim=1)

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
