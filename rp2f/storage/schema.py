"""A checkpoint's metadata, and the checks on opening one. docs/formats.md describes the fields."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Any, TypedDict

import msgspec
from torch import Tensor

from rp2f.config.options import DatasetName, Pooling, ReadoutOptions
from rp2f.config.settings import Settings
from rp2f.errors import InputError, require_range
from rp2f.images.preprocessing import Preprocessing
from rp2f.index.classes import MAX_EDITS, ClassRegistry, Edit
from rp2f.index.image_index import ImageIndex
from rp2f.index.tasks import require_within_limits
from rp2f.networks.copies import Copy
from rp2f.results.record import Record

Position = Annotated[int, msgspec.Meta(ge=0)]
INDEX_PREFIX, STATISTICS_PREFIX = "photos.", "statistics."  # prefixes in `state_dict`
FUSED_ADAPTERS = "rp2f.methods.FusedAdapters"
FROZEN = ("rp2f.methods.Frozen", "rp2f.methods.SimpleCIL")
_MAX_EXPANSION = 8  # how many times larger than its file a checkpoint's content may be


@dataclass(frozen=True)
class LearntDataset:
    """A public data set that the model has learnt, or any data whose images it did not record."""

    dataset: DatasetName
    unrecorded: list[str]  # the classes whose images were not recorded


@dataclass
class ModelMetadata:
    """Everything that a checkpoint says about a model, except for its tensors."""

    method: str
    settings: Settings  # the settings that are stored with the model
    readouts: list[str]  # the first one predicts
    readout: Settings  # the read-outs' options, with `grids` resolved
    heads: dict[str, Any] | None  # None if the method predicts in its own way
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    tasks: list[list[str]] = field(default_factory=list)  # each begun task's class names
    learnt: Position = 0  # how many of those tasks are finished
    # For each task that the method was taught, the class that each of its outputs stands for now.
    lessons: list[list[str | None]] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    sources: list[LearntDataset] = field(default_factory=list)
    trainable: dict[str, bool] = field(default_factory=dict)  # as the pretrained backbone set it
    copies: dict[str, Copy] = field(default_factory=dict)
    mid_update: bool = False  # whether a lesson without a new task is under way

    @property
    def mid_task(self) -> bool:
        return len(self.tasks) > self.learnt or self.mid_update

    @property
    def case_sensitive(self) -> bool:
        return bool(self.settings["data"]["case_sensitive"])

    @property
    def can_subtract_images(self) -> bool:
        """Whether the only read-out is made of sums, from which an image can be subtracted."""
        return self.readouts == ["fitted"] and bool(self.readout["gaussian_head"])

    @property
    def place(self) -> str:
        """What a model that is `mid_task` is in the middle of, for messages."""
        return "an update" if self.mid_update else f"task {self.learnt + 1}"

    @property
    def least_images(self) -> int | None:
        """How many fresh photos train the encoder, or None if those of known classes never do."""
        method = self.settings["method"]
        if method["class_path"] != FUSED_ADAPTERS or not self.can_subtract_images:
            return None
        return int(method["init_args"]["least_images"])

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

    def registry(self, index: ImageIndex) -> ClassRegistry:
        unrecorded = frozenset(name for source in self.sources for name in source.unrecorded)
        unrecorded &= {*chain(*self.tasks)}
        return ClassRegistry(
            self.tasks, index, self.edits, unrecorded, self.case_sensitive, self.can_subtract_images
        )


@dataclass
class RunState:
    """How far a run has come.

    `lesson`, `phase` and `epoch` count from 0 and name the next epoch to train. `step` counts
    training batches over the whole run.
    """

    record: Record
    lesson: Position = 0
    phase: Position = 0
    epoch: Position = 0
    step: Position = 0


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names have this prefix, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def index_in(tensors: Mapping[str, Tensor]) -> ImageIndex:
    return ImageIndex(*(tensors[INDEX_PREFIX + name] for name in vars(ImageIndex.empty())))


def index_tensors(index: ImageIndex) -> dict[str, Tensor]:
    return {INDEX_PREFIX + name: column for name, column in vars(index).items()}


class _RequiredData(TypedDict):
    eval_batch_size: int
    case_sensitive: bool
    holdout: float


class _RequiredSettings(TypedDict):
    """The settings that are read before any parser has checked them."""

    seed_everything: int
    data: _RequiredData
    backbone: dict[str, Any]
    method: dict[str, Any]


def require_bounded(plain: Any, tensors: Iterable[Tensor], file_size: int) -> None:
    """Refuse a small file that expands hugely, through repeated references or strides of zero."""
    left, waiting = _MAX_EXPANSION * file_size, [plain, *tensors]
    while waiting and left >= 0:
        value = waiting.pop()
        if isinstance(value, Tensor):
            left -= value.nbytes
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
            left -= len(value)
    _require(left >= 0, "Its contents are larger than the file.")


def validate(model: ModelMetadata, run: RunState | None, tensors: Mapping[str, Tensor]) -> None:
    """Raise InputError if the parts are inconsistent. A wrong type can raise any error."""
    require_within_limits(model.tasks)
    require_range("Its finished tasks", model.learnt, at_most=len(model.tasks))
    classes = [*chain(*model.tasks)]
    require_within_limits(model.lessons)
    require_range("The number of edits", len(model.edits), at_most=MAX_EDITS)
    _require(all(model.lessons) and all(old for old, _ in model.edits), "It lacks class names.")
    _require(len(set(classes)) == len(classes), "It has two classes with the same name.")
    _require(model.preprocessing.size is not None, "It has no image size.")
    try:
        msgspec.convert(model.settings, _RequiredSettings)
    except msgspec.ValidationError as error:
        raise InputError("It lacks some settings.") from error
    if run:
        require_within_limits(run.record.tasks)
        record, tasks, learnt = run.record, run.record.tasks, run.record.learnt
        if record.scenario != "classes":  # the model's one task grows
            tasks, learnt = [tasks[0][: len(classes)]], model.learnt
        learnt = model.learnt if model.mid_update else learnt  # a new class awaits its score
        scored = (tasks[: len(model.tasks)], learnt, [*record.readouts])
        expected = (model.tasks, model.learnt, model.readouts)
        _require(scored == expected, "Its results do not belong to its model.")

    _require(_is_valid(index_in(tensors), len(classes)), "Its list of photos is damaged.")

    for name, tensor in tensors.items():
        _require(bool(tensor.isfinite().all()), f"{name} holds NaN or infinity.")
        if name.endswith("running_var"):
            _require(bool((tensor >= 0).all()), f"{name} holds a negative variance.")


def _is_valid(index: ImageIndex, classes: int) -> bool:
    pairs = zip(vars(index).values(), vars(ImageIndex.empty()).values(), strict=True)
    shaped = all((a.dtype, a.shape) == (b.dtype, (len(index), *b.shape[1:])) for a, b in pairs)
    return shaped and bool(((index.labels >= 0) & (index.labels < classes)).all())


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
