"""Copies that a method takes of its own modules while it learns, such as a teacher.

Building a method does not create them, so a checkpoint records the original of each copy.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

from torch import nn

_BUILT_AT = "_built_at"  # a module's path when it was built; `deepcopy` carries it to a copy
_CONTAINERS = {f"<{k.__name__}>": k for k in (nn.Sequential, nn.ModuleList, nn.ModuleDict)}


class Copy(NamedTuple):
    original: str  # the original's path, or "<ClassName>" for a module that has none
    training: bool

    @property
    def is_restorable(self) -> bool:
        """Whether it is a copy or a container. Nothing records another module's arguments."""
        return self.original in _CONTAINERS or not self.original.startswith("<")


@contextmanager
def building(network: nn.Module, *, anew: bool = False) -> Iterator[None]:
    """Mark the modules added within the block, or `anew` all, as ones that restoring rebuilds."""
    existing = set() if anew else set(network.modules())
    yield
    for path, module in network.named_modules():
        if module not in existing:
            setattr(module, _BUILT_AT, path)


def copies_in(network: nn.Module) -> dict[str, Copy]:
    copies = {}
    for path, module in network.named_modules():
        original = getattr(module, _BUILT_AT, f"<{type(module).__name__}>")
        inside_copy = path.rpartition(".")[0] in copies
        marked = (hasattr(part, _BUILT_AT) for part in module.modules())
        if path and original != path and (inside_copy or any(marked)):
            copies[path] = Copy(original, module.training)
    return copies


def restore_copies(network: nn.Module, copies: Mapping[str, Copy]) -> None:
    """Create the copies, parents first. Each starts without children, as those are listed too."""
    built = dict(network.named_modules())
    for path, (original, training) in copies.items():
        if original in _CONTAINERS:
            module: nn.Module = _CONTAINERS[original]()
        else:
            children = built[original]._modules
            module = deepcopy(built[original], {id(children): {}})
        module.training = training
        parent, _, name = path.rpartition(".")
        setattr(network.get_submodule(parent), name, module)
