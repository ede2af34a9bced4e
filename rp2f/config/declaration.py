"""An option is a parameter whose annotation may carry a `Range` and a `Role`."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Annotated


class Role(Flag):
    """By default an option affects the result, and `learn` inherits it and may change it."""

    IMMUTABLE = auto()  # it shapes what a model stores, so `learn` may not change it
    RESUMABLE = auto()  # it may change when a run continues
    LOCAL = auto()  # it describes one run's data or machine, so `learn` does not inherit it
    PRIVATE = auto()  # it may be a path, so it is not stored in a checkpoint

    def __repr__(self) -> str:
        return "<role>"  # `--help` removes this marker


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
