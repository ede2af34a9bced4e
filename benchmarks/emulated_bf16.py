"""Run `rp2f` with bfloat16 convolutions emulated, for CPUs on which they are impractically slow.

    python benchmarks/emulated_bf16.py fit --config ... --trainer.precision bf16-mixed

Under autocast, a convolution's input, weight and output, and their gradients, are rounded to
bfloat16, and the sums are taken in float32, as bfloat16 hardware does. All else is real autocast.
This shows what bfloat16 does to accuracy, and nothing about its speed.
"""

import torch
from torch import Tensor, nn

from rp2f.cli import main

native = nn.Conv2d._conv_forward


def emulated(layer: nn.Conv2d, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not torch.is_autocast_enabled("cpu"):
        return native(layer, input, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return native(layer, input.bfloat16().float(), weight.bfloat16().float(), bias).bfloat16()


if __name__ == "__main__":
    nn.Conv2d._conv_forward = emulated
    raise SystemExit(main())
