"""Named tensors that a method remembers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class TensorStore(nn.Module):
    """A dictionary of tensors that moves between devices and into checkpoints with its owner.

    Unlike ordinary buffers, it loads whichever names and shapes the checkpoint holds.
    """

    def read(self) -> dict[str, Tensor]:
        return {name.replace("/", "."): tensor for name, tensor in self.named_buffers()}

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        """Replace the contents with copies of `tensors`."""
        self._buffers.clear()
        for name, tensor in tensors.items():
            self.register_buffer(name.replace(".", "/"), tensor.detach().clone())

    def accumulate(self, tensors: Mapping[str, Tensor]) -> None:
        """Add `tensors` to the stored ones. A name that is not stored yet counts as zero."""
        held = self.read()
        self.write({name: held.get(name, 0) + tensor for name, tensor in tensors.items()})

    def append(self, tensors: Mapping[str, Tensor]) -> None:
        """Append the rows of `tensors` to the stored tensors of the same names."""
        held = self.read()
        self.write({n: torch.cat([held[n], tensors[n]]) for n in held} if held else tensors)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        saved = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        device = next((buffer.device for buffer in self.buffers()), None)
        self.write({name: tensor.to(device) for name, tensor in saved.items()})


class TaskStores(nn.Module):
    """One `TensorStore` for each task."""

    def add_task(self) -> None:
        self.add_module(str(len(self._modules)), TensorStore())

    def __getitem__(self, task: int) -> TensorStore:
        store = self.get_submodule(str(task))
        assert isinstance(store, TensorStore)
        return store
