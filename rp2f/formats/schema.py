"""What a checkpoint says beside its tensors. docs/formats.md describes the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor

from rp2f.data.catalogue import Catalogue, Edit
from rp2f.data.ledger import Ledger
from rp2f.formats.results import record_of, results_of
from rp2f.networks.backbone import Preprocessing
from rp2f.networks.copies import Copy
from rp2f.options.data import DatasetName
from rp2f.options.readout import Pooling, ReadoutOptions
from rp2f.options.settings import Settings
from rp2f.results.record import Record

PHOTOS, STATISTICS = "photos.", "statistics."  # where `state_dict` has these


class Source(NamedTuple):
    """A public data set that the model has learnt, or anything that format 1 learnt."""

    dataset: DatasetName
    unrecorded: list[str]  # its classes, if format 1 recorded no digests of their images


@dataclass
class Description:
    """A model."""

    method: str
    settings: Settings  # those that travel with it
    readouts: list[str]  # the first one predicts
    readout: Settings  # their options, with the grids spelt out
    heads: dict[str, Any] | None  # if the method's logits are those of an encoder and its heads
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    tasks: list[list[str]] = field(default_factory=list)  # the class names of each that was begun
    learnt: int = 0  # how many of them are finished
    # For each task that the method was taught, the class that each of its outputs stands for now.
    lessons: list[list[str | None]] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    trainable: dict[str, bool] = field(default_factory=dict)  # as the pretrained weights set it
    copies: dict[str, Copy] = field(default_factory=dict)

    @property
    def mid_task(self) -> bool:
        return len(self.tasks) > self.learnt

    @property
    def case_sensitive(self) -> bool:
        return bool(self.settings["data"]["case_sensitive"])

    @property
    def pooling(self) -> Pooling:
        return ReadoutOptions(**self.readout).pooling

    @property
    def encoder(self) -> str:
        backbone = self.settings["backbone"]
        options, kind = backbone.get("init_args", {}), str(backbone["class_path"])
        if kind == "rp2f.networks.Pretrained":
            return str(options["name"])
        return f"{kind}({', '.join(f'{key}={value}' for key, value in options.items())})"

    def first_label(self, task: int) -> int:
        return sum(map(len, self.tasks[:task]))

    def catalogue(self, ledger: Ledger) -> Catalogue:
        unrecorded = frozenset(name for source in self.sources for name in source.unrecorded)
        unrecorded &= {*chain(*self.tasks)}
        return Catalogue(self.tasks, ledger, self.edits, unrecorded, self.case_sensitive)

    def written(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _PLAIN},
            "preprocessing": {name: getattr(self.preprocessing, name) for name in _PREPROCESSING},
            "edits": [list(edit) for edit in self.edits],
            "sources": [source._asdict() for source in self.sources],
            "copies": {path: list(copy) for path, copy in self.copies.items()},
        }

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Description":
        return cls(
            **{name: _checked(stored[name], kind) for name, kind in _PLAIN.items()},
            preprocessing=Preprocessing(*(stored["preprocessing"][n] for n in _PREPROCESSING)),
            edits=[Edit(*edit) for edit in stored["edits"]],
            sources=[Source(**source) for source in stored["sources"]],
            copies={path: Copy(*copy) for path, copy in stored["copies"].items()},
        )


@dataclass
class RunState:
    """How far a run has come.

    `lesson`, `phase` and `epoch` count from 0 and name the next epoch to train. `step` counts
    training batches over the whole run.
    """

    record: Record
    lesson: int = 0
    phase: int = 0
    epoch: int = 0
    step: int = 0

    def written(self) -> dict[str, Any]:
        position = {name: getattr(self, name) for name in _POSITION}
        return position | {"results": results_of(replace(self.record, config={}))}

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "RunState":
        return cls(record_of(stored["results"]), *(_checked(stored[n], int) for n in _POSITION))


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def ledger_in(tensors: Mapping[str, Tensor]) -> Ledger:
    return Ledger(*(tensors[PHOTOS + name] for name in _LEDGER))


def ledger_tensors(ledger: Ledger) -> dict[str, Tensor]:
    return {PHOTOS + name: getattr(ledger, name) for name in _LEDGER}


_PLAIN: dict[str, Any] = {
    "method": str,
    "settings": dict,
    "readouts": list,
    "readout": dict,
    "heads": dict | None,
    "tasks": list,
    "learnt": int,
    "lessons": list,
    "trainable": dict,
}
_PREPROCESSING = ("size", "crop", "interpolation", "mean", "std", "bits", "crop_mode")
_LEDGER = ("digests", "labels", "uses", "learnt", "kept")
_POSITION = ("lesson", "phase", "epoch", "step")


def _checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind) or (kind is int and value < 0):
        raise TypeError(kind)
    return value
