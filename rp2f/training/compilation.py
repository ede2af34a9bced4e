"""`torch.compile` for the training steps, as a callback that users add to the Trainer."""

from typing import Literal

import torch
from lightning import Callback, LightningModule, Trainer

from rp2f.data.batches import Batch
from rp2f.errors import InputError
from rp2f.methods.base import Method
from rp2f.methods.phase import Losses, Phase


class Compile(Callback):
    """Compiles each phase's losses, and nothing else.

    A compiled network would ignore the hooks that measure its BatchNorm statistics.
    """

    only_watches = True  # it changes how the steps are computed, and not what they are

    def __init__(self, mode: Literal["default", "reduce-overhead"] = "default") -> None:
        """
        Args:
            mode: `reduce-overhead` also replays the steps as CUDA graphs.
        """
        self.mode = mode

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, Phase):  # scoring is not compiled
            return
        method = pl_module.method
        assert isinstance(method, Method)
        if not method.compilable:
            raise InputError(f"{method.name} cannot be compiled. Leave out the Compile callback.")
        torch.compiler.reset()  # or else later phases would reach the limit on recompiling
        compiled = torch.compile(pl_module.losses, mode=self.mode, dynamic=False)

        def losses(batch: Batch) -> Losses:
            torch.compiler.cudagraph_mark_step_begin()
            # The terms are logged later, when a CUDA graph has overwritten its outputs.
            return {name: term.clone() for name, term in compiled(batch).items()}

        pl_module.losses = losses
