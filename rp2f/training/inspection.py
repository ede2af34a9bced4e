"""What must hold of a checkpoint before anything is built to its sizes."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain, islice

import torch
from torch import Tensor

from rp2f.data.sources import READERS
from rp2f.data.tasks import require_within_limits
from rp2f.errors import InputError, require_range
from rp2f.training.state import RunState

_MOST_SETTINGS = 2**21  # pieces of JSON; a pickle can hold billions in a few bytes
_MOST_ALIASES = 8  # how often a network may list one tensor


def inspect(state: RunState, weights: Mapping[str, Tensor], file_size: int) -> None:
    """Raises InputError with the cause, or anything at all for what is of the wrong kind."""
    record = state.record
    require_within_limits(record.tasks)
    pieces = json.JSONEncoder().iterencode(record.config)
    _require(next(islice(pieces, _MOST_SETTINGS, None), None) is None, "Its settings are endless.")
    groups = ("data", "backbone", "method", "optimizer", "trainer")
    _require(all(isinstance(record.config[g], dict) for g in groups), "It lacks some settings.")
    record.check()
    classes = set(chain(*record.tasks))
    _require(len(classes) == sum(map(len, record.tasks)), "It has two classes of one name.")
    _require(state.preprocessing.size is not None, "It has no image size.")
    for name in ("heads", "lesson", "phase", "epoch", "step"):
        _require(type(getattr(state, name)) is int, f"Its {name} is no whole number.")
        require_range(f"Its {name}", getattr(state, name), at_least=0)
    require_range("Its heads", state.heads, at_least=record.learnt or 1, at_most=len(record.tasks))

    _require(0 < len(state.origins) <= len(record.tasks), "It does not say where its data was.")
    digests = []
    for origin in state.origins:
        known = origin.dataset in ("folders", *READERS) and isinstance(origin.root, str)
        _require(known and classes >= set(origin.classes), "Its data sets are unknown.")
        if origin.seen is not None:
            digests += [origin.seen[name] for name in origin.classes]
    _require(
        all(d.dtype == torch.long and d.shape[1:] == (2,) for d in digests), "Its digests are none."
    )
    require_backed(digests, file_size)

    for name, tensor in weights.items():
        _require(bool(tensor.isfinite().all()), f"{name} holds NaN or infinity.")
        if name.endswith("running_var"):
            _require(bool((tensor >= 0).all()), f"{name} holds a negative variance.")


def require_backed(tensors: Iterable[Tensor], file_size: int) -> None:
    """With strides of zero, a few stored bytes can stand for any number."""
    claimed = sum(tensor.nbytes for tensor in tensors)
    _require(claimed <= _MOST_ALIASES * file_size, "Its tensors are larger than the file.")


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)
