"""Linear layers that multiply with oneDNN, where that is faster than torch's usual library."""

import torch
from torch import Tensor, nn

# On an AMD processor with AVX-512, MKL multiplies float32 at half of oneDNN's speed.
_SUITS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


class OneDnnLinear(nn.Linear):
    """Uses the operator that `torch.compile` would, in float32 on a CPU and without gradients."""

    def forward(self, inputs: Tensor) -> Tensor:
        is_plain = not (
            torch.is_grad_enabled()
            or torch.is_autocast_enabled("cpu")
            or torch.compiler.is_compiling()  # which an export is too
            or torch.jit.is_tracing()
        )
        if is_plain and inputs.is_cpu and inputs.dtype == torch.float32 and _SUITS_ONEDNN:
            linear = torch.ops.mkldnn._linear_pointwise
            return linear(inputs, self.weight, self.bias, "none", [], "")
        return super().forward(inputs)


def use_onednn(network: nn.Module) -> None:
    """Turn the network's plain linear layers into `OneDnnLinear`, with the same weights."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = OneDnnLinear
