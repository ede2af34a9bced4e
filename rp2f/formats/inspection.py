"""What must hold of a checkpoint before anything is built to its sizes."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, get_args

from torch import Tensor

from rp2f.data.catalogue import MAX_EDITS
from rp2f.data.ledger import Ledger
from rp2f.data.tasks import require_within_limits
from rp2f.errors import InputError, require_range
from rp2f.formats.schema import Description, RunState, ledger_in
from rp2f.options.data import DatasetName

_MOST_ALIASES = 8  # how often a file may list one thing


def require_bounded(plain: Any, tensors: Iterable[Tensor], file_size: int) -> None:
    """By repeating itself, or with strides of zero, a small file can stand for any size."""
    left, waiting = _MOST_ALIASES * file_size, [plain, *tensors]
    while waiting and left >= 0:
        value = waiting.pop()
        if isinstance(value, Tensor):
            left -= value.nbytes
        elif isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
            left -= len(value)
    _require(left >= 0, "Its contents are larger than the file.")


def inspect(model: Description, run: RunState | None, tensors: Mapping[str, Tensor]) -> None:
    """Raises InputError with the cause, or anything at all for what is of the wrong kind."""
    require_within_limits(model.tasks)
    require_range("Its finished tasks", model.learnt, at_most=len(model.tasks))
    classes = [*chain(*model.tasks)]
    _require(all(isinstance(name, str) for name in classes), "It lacks class names.")
    require_within_limits(model.lessons)
    require_range("The number of edits", len(model.edits), at_most=MAX_EDITS)
    named = chain(*model.lessons, *model.edits, *(source.unrecorded for source in model.sources))
    _require(all(isinstance(name, str | None) for name in named), "It lacks class names.")
    _require(all(model.lessons) and all(old for old, _ in model.edits), "It lacks class names.")
    _require(len(set(classes)) == len(classes), "It has two classes of one name.")
    _require(model.preprocessing.size is not None, "It has no image size.")
    groups = (model.settings[group] for group in ("data", "backbone", "method"))
    _require(all(isinstance(group, dict) for group in groups), "It lacks some settings.")
    numbers = (model.settings["seed_everything"], model.settings["data"]["eval_batch_size"])
    _require(all(type(number) is int for number in numbers), "It lacks some settings.")
    data = model.settings["data"]
    typed = type(data["case_sensitive"]) is bool and isinstance(data["holdout"], int | float)
    _require(typed, "It lacks some settings.")
    if run:
        require_within_limits(run.record.tasks)
        record, tasks, learnt = run.record, run.record.tasks, run.record.learnt
        if record.scenario != "classes":  # the model's one task grows
            tasks, learnt = [tasks[0][: len(classes)]], model.learnt
        known = (tasks[: len(model.tasks)], learnt, [*record.readouts])
        _require(known == (model.tasks, model.learnt, model.readouts), "Its scores are another's.")

    datasets = {source.dataset for source in model.sources}
    _require(datasets <= {*get_args(DatasetName)}, "Its data sets are unknown.")
    _require(_is_sound(ledger_in(tensors), len(classes)), "Its list of photos is damaged.")

    for name, tensor in tensors.items():
        _require(bool(tensor.isfinite().all()), f"{name} holds NaN or infinity.")
        if name.endswith("running_var"):
            _require(bool((tensor >= 0).all()), f"{name} holds a negative variance.")


def _is_sound(ledger: Ledger, classes: int) -> bool:
    pairs = zip(vars(ledger).values(), vars(Ledger.empty()).values(), strict=True)
    shaped = all((a.dtype, a.shape) == (b.dtype, (len(ledger), *b.shape[1:])) for a, b in pairs)
    return shaped and bool(((ledger.labels >= 0) & (ledger.labels < classes)).all())


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InputError(otherwise)
