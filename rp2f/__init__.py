"""Teach an image classifier new tasks without the old images, and measure what it forgets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rp2f.errors import InputError

if TYPE_CHECKING:
    from rp2f.api import fit, load, merge, run

__all__ = ["InputError", "fit", "load", "merge", "run"]


def __getattr__(name: str) -> Any:
    """Import the functions on first use, since importing rp2f must not import torch."""
    if name not in __all__:
        raise AttributeError(f"module 'rp2f' has no attribute {name!r}")
    return getattr(import_module("rp2f.api"), name)


def __dir__() -> list[str]:
    return __all__
