"""Copies that a method takes of its own modules while it learns, such as a teacher.

Building a method does not make them, so a checkpoint says what each one is a copy of.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

from torch import nn

_BUILT_AT = "_built_at"  # `deepcopy` takes this attribute along
_CONTAINERS = {f"<{k.__name__}>": k for k in (nn.Sequential, nn.ModuleList, nn.ModuleDict)}


class Copy(NamedTuple):
    original: str  # where it was built, or the kind of container that it is
    training: bool

    @property
    def is_restorable(self) -> bool:
        """False for a newly made module among copies, whose arguments nothing records."""
        return self.original in _CONTAINERS or not self.original.startswith("<")


@contextmanager
def building(network: nn.Module, *, anew: bool = False) -> Iterator[None]:
    """Modules that the network gains meanwhile are made again whenever it is restored."""
    there = set() if anew else set(network.modules())
    yield
    for path, module in network.named_modules():
        if module not in there:
            setattr(module, _BUILT_AT, path)


def copies_in(network: nn.Module) -> dict[str, Copy]:
    copies = {}
    for path, module in network.named_modules():
        original = getattr(module, _BUILT_AT, f"<{type(module).__name__}>")
        holds_one = (hasattr(part, _BUILT_AT) for part in module.modules())
        if path and original != path and (path.rpartition(".")[0] in copies or any(holds_one)):
            copies[path] = Copy(original, module.training)
    return copies


def restore_copies(network: nn.Module, copies: Mapping[str, Copy]) -> None:
    """Parents come first. Each gets only the children that it had when it was copied."""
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
