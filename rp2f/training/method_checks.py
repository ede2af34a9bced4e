"""Catch the mistakes in a user's own method that would otherwise spoil a run in silence."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from rp2f.errors import InputError
from rp2f.index import digests
from rp2f.methods.phase import Phase
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.copies import copies_in

_TORCHS_ATTRIBUTES = frozenset(vars(nn.Module()))
_DEEPEST = 4  # how many nested lists, dictionaries and objects are searched for tensors


class OptimizerCheck(Callback):
    """Stops at a phase's first step if the loss depends on added weights that nothing trains.

    The encoder, the heads and copies such as a teacher are left out, as methods fix those on
    purpose. So is an attribute of which any of the lesson's `phases` trains a part.
    """

    def __init__(self, phases: Sequence[Phase]) -> None:
        modules = (module for phase in phases for module, _ in phase.groups)
        trained = {weight for module in modules for weight in module.parameters()}
        self.method, self.untrained = phases[0].method, dict[str, nn.Parameter]()
        if _is_users(self.method):
            weights = dict(self.method.named_parameters())
            fixed = {"extractor", "heads", *copies_in(self.method)}
            fixed |= {_attribute(name) for name, weight in weights.items() if weight in trained}
            self.untrained = {
                name: weight
                for name, weight in weights.items()
                if weight.requires_grad and not _is_under(name, fixed)
            }

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for weight in self.untrained.values():  # the phase has frozen them
            weight.requires_grad_(True)

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        untrained, self.untrained = self.untrained, {}
        if not untrained:
            return
        weights = [*untrained.values()]
        gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        for (name, weight), gradient in zip(untrained.items(), gradients, strict=True):
            weight.requires_grad_(False)
            if gradient is not None:
                raise InputError(
                    f"{_label(self.method, _attribute(name))} gets gradients, and is in no "
                    "optimiser. Return its module from the method's `trained` too, or call "
                    "requires_grad_(False) on it if it is meant to stay as it is."
                )


class MemoryCheck(Callback):
    """Stops before a save that would lose part of a method or a read-out, or could not be opened.

    It is created when the model has just grown for a lesson. A checkpoint can restore what exists
    at that moment, the contents of its `TensorStore`s, and copies of its modules.
    """

    def __init__(self, method: nn.Module) -> None:
        self.method = method
        if _is_users(method):
            modules = method.named_modules()
            self.stores = {path for path, module in modules if isinstance(module, TensorStore)}
            self.shapes, self.unsaved = self._fixed_shapes(), _unsaved_values(method)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.require_restorable()

    def require_restorable(self) -> None:
        if not _is_users(method := self.method):
            return
        for path, _ in sorted(_unsaved_values(method).items() - self.unsaved.items()):
            raise InputError(
                f"{_label(method, path)} holds tensors that no checkpoint saves, so a run that "
                "continues would lose them. Keep them in a TensorStore that `__init__` creates, "
                "and copies of modules in an attribute or an nn.ModuleList. If no later epoch "
                "needs them, list the attribute's name in the class's `temporary`."
            )
        changed = [name for name, _ in self._fixed_shapes().items() ^ self.shapes.items()]
        changed += [path for path, copy in copies_in(method).items() if not copy.is_restorable]
        for path in sorted(changed):
            raise InputError(
                f"{_label(method, _attribute(path))} was created or reshaped during a task, so its "
                "checkpoint could not be opened. Create modules in `build` or `add_task`, and keep "
                "tensors that change their shape in a TensorStore that `__init__` creates."
            )

    def _fixed_shapes(self) -> dict[str, torch.Size]:
        """Return the shapes of the tensors that a checkpoint must match when it is opened."""
        free, tensors = self.stores | copies_in(self.method).keys(), self.method.state_dict()
        return {name: t.shape for name, t in tensors.items() if not _is_under(name, free)}


def _unsaved_values(method: nn.Module) -> dict[str, str]:
    """Return a digest of each plain attribute that holds tensors outside the `state_dict`."""
    saved = {id(each) for each in (*method.modules(), *method.parameters(), *method.buffers())}
    modules = dict(method.named_modules())
    skipped = {path for path, module in modules.items() if isinstance(module, Backbone)}
    skipped |= copies_in(method).keys()
    found = {}
    for path, module in modules.items():
        if _is_users(module) and not _is_under(path, skipped):
            for name in (
                vars(module).keys() - _TORCHS_ATTRIBUTES - {*getattr(method, "temporary", ())}
            ):
                if contents := [*_tensor_bytes(vars(module)[name], saved, _DEEPEST)]:
                    found[f"{path}.{name}".lstrip(".")] = digests.short(contents)
    return found


def _tensor_bytes(value: Any, saved: set[int], depth: int) -> Iterator[bytes]:
    if id(value) in saved:
        return
    if isinstance(value, Tensor):
        yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif depth:
        for part in _parts(value):
            yield from _tensor_bytes(part, saved, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, Mapping):
        return [*value.values()]
    if isinstance(value, list | tuple | set | deque):
        return [*value]
    is_plain_object = _is_users(value) and not (callable(value) or isinstance(value, ModuleType))
    return [*getattr(value, "__dict__", {}).values()] if is_plain_object else []


def _is_users(value: object) -> bool:
    return not type(value).__module__.startswith(("rp2f.", "torch.", "lightning."))


def _is_under(name: str, paths: set[str]) -> bool:
    parts = name.split(".")
    return any(".".join(parts[:end]) in paths for end in range(1, len(parts) + 1))


def _attribute(path: str) -> str:
    return path.partition(".")[0]


def _label(method: nn.Module, path: str) -> str:
    return f"{type(method).__name__}.{path}"
