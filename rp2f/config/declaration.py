"""An option is a parameter whose annotation may carry a `Range` and a `Role`."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Flag, auto
from inspect import get_annotations
from typing import Annotated, Any, get_args


class Role(Flag):
    """Without one, an option decides the result, and `learn` inherits it and may change it."""

    IMMUTABLE = auto()  # it shapes what a model stores, so `learn` may not change it
    RESUMABLE = auto()  # it may change when a run continues
    LOCAL = auto()  # it describes one run's data or machine, so `learn` does not inherit it
    PRIVATE = auto()  # it may name a file

    def __repr__(self) -> str:
        return "<role>"  # which `--help` leaves out


IMMUTABLE, RESUMABLE, LOCAL, PRIVATE = Role


@dataclass(frozen=True)
class Range:
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None

    def __repr__(self) -> str:
        bounds = (f"{words} {bound}" for words, bound in vars(self).items() if bound is not None)
        return " and ".join(bounds).replace("_", " ")


Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Probability = Annotated[float, Range(0, 1)]
Share = Annotated[float, Range(above=0, at_most=1)]
Count = Annotated[int, Range(at_least=1)]
BatchSize = Annotated[int, Range(at_least=2)]  # BatchNorm cannot train on one image
Seed = Annotated[int, Range(at_least=0, below=2**32)]


def annotations_of(owner: type) -> dict[str, Any]:
    """Of a class's fields and its constructor's parameters, inherited ones included."""
    places = [each for base in owner.__mro__[-2::-1] for each in (base, vars(base).get("__init__"))]
    return {name: hint for each in places if each for name, hint in get_annotations(each).items()}


def marks_of(hint: Any) -> Iterator[Range | Role]:
    if isinstance(hint, Range | Role):
        yield hint
    for part in get_args(hint):
        yield from marks_of(part)
