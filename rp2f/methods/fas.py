"""FAS: Miao et al., "Continual Learning with Filter Atom Swapping", ICLR 2022.

Departures: a task has one set of atoms, where the authors train an ensemble of two. A pretrained
backbone's kernels are expressed in the first task's atoms, by least squares.
"""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from rp2f.config.declaration import IMMUTABLE, Range
from rp2f.methods.parts.per_task import PerTask
from rp2f.networks.backbone import Backbone, require_trainable
from rp2f.networks.convolutions import convolutions


class FAS(PerTask):
    """Make 3x3 kernels of a few atoms: share the coefficients, and give each task its own atoms."""

    name = "fas"

    def __init__(self, atoms: Annotated[int, Range(1, 64), IMMUTABLE] = 12) -> None:
        """
        Args:
            atoms: How many 3x3 atoms each layer has.
        """
        super().__init__()
        self.atoms = atoms

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        _, *layers = convolutions(backbone, self.name).items()  # the stem is private
        self.shared = {}
        for name, layer in layers:
            if layer.kernel_size == (3, 3):
                decompose(layer, nn.init.kaiming_normal_(torch.empty(self.atoms, 3, 3)))
                coefficients = f"{name.removesuffix('weight')}parametrizations.weight.original0"
                nn.init.kaiming_normal_(backbone.get_parameter(coefficients))
                self.shared[coefficients] = layer

    def load_pretrained(self) -> None:
        require_trainable(self.extractor, self.name)
        if self.extractor.pretrained:
            atoms = {
                layer: layer.get_parameter("parametrizations.weight.original1")
                for layer in self.extractor.modules()
                if parametrize.is_parametrized(layer)
            }
            for layer in atoms:
                parametrize.remove_parametrizations(layer, "weight")
            super().load_pretrained()
            for layer, own in atoms.items():
                decompose(layer, own.detach())


def decompose(layer: nn.Module, atoms: Tensor) -> None:
    """Replace a layer's weight by `original0`, the coefficients, and `original1`, the atoms."""
    parametrize.register_parametrization(layer, "weight", _Kernels(atoms))


class _Kernels(nn.Module):
    def __init__(self, first_atoms: Tensor) -> None:
        super().__init__()
        self.first_atoms = first_atoms

    def forward(self, coefficients: Tensor, atoms: Tensor) -> Tensor:
        return (coefficients @ atoms.flatten(1)).unflatten(2, (3, 3))

    def right_inverse(self, kernels: Tensor) -> tuple[Tensor, Tensor]:
        atoms = self.first_atoms
        return kernels.flatten(2) @ torch.linalg.pinv(atoms.flatten(1)), atoms.clone()
