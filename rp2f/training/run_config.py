"""The options of a run, and the plain values that they resolve to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from rp2f.config.options import (
    CONFIG_FORMAT,
    SHIPPED_READOUTS,
    DataOptions,
    OptimizerOptions,
    ReadoutOptions,
    RunOptions,
)
from rp2f.config.parser import (
    Layer,
    Parser,
    add_columns_argument,
    add_model_arguments,
    add_switch,
    merged,
    validated,
)
from rp2f.config.settings import Settings, require_ranges
from rp2f.data.transforms import Transforms
from rp2f.data.unrelated import unrelated_source
from rp2f.errors import InputError, as_input_error
from rp2f.images.labelled_files import Photos
from rp2f.methods import Method
from rp2f.methods.optimizers import SteppedSGD
from rp2f.model.building import build_custom_readout, trusting
from rp2f.networks import Backbone
from rp2f.storage.stored_run import StoredRun
from rp2f.training.inheritance import inherited
from rp2f.training.resolution import resolve
from rp2f.training.trainers import TRAINER_DEFAULTS, add_trainer_arguments

_OBJECTS: dict[str, tuple[Any, Any, str]] = {
    "train": (Dataset | None, None, "A torch Dataset of images and labels, in place of data.root."),
    "test": (Dataset | None, None, "Its test images. Null holds some of the others out."),
    "transforms": (Transforms, [], "torchvision's, or other modules, applied after crop and flip."),
}


class RunParser(Parser, LightningArgumentParser):
    """Lightning's parser, with short errors."""


@cache
def run_parser(*, learns: bool) -> RunParser:
    """Return the parser of `fit` or of `learn`. Building it is slow, so all callers share one."""
    parser = RunParser(prog=f"rp2f {'learn' if learns else 'fit'}", usage="%(prog)s [options]")
    add = parser.add_argument
    add("-c", "--config", action="config", help="A local or shipped file. It may be repeated.")
    if learns:
        start = "The model to start from. Its settings are the defaults, and it is left as it is."
        add_model_arguments(parser, start)
        relabel = "Go ahead with an update that empties a class or moves much of one."
        add_switch(parser, "--relabel", relabel)
    add("--run_dir", type=str | None, help="The run's folder. Null picks one under runs/.")
    add("--stop_after_task", type=int | None, help="End early, once this task is learnt.")
    add_switch(parser, "--restart", "Move the run in that folder aside, and train again.")
    tuned = "In a protocol file: settings that rp2f's methods get on that protocol."
    add("--tuned", type=dict[str, dict[str, Any]], default={}, help=tuned)
    recipe = "`muon`, `bfloat16` or `none`. Null takes the one that is `tuned` for the method."
    add("--recipe", type=str | None, help=recipe)
    parser.add_class_arguments(RunOptions, as_group=False)
    parser.add_class_arguments(DataOptions, "data", skip={"columns", *_OBJECTS})
    for name, (kind, default, help) in _OBJECTS.items():
        add(f"--data.{name}", type=kind, default=default, help=help)
    add_columns_argument(parser)
    subclass = parser.add_subclass_arguments
    subclass(Backbone, "backbone", default={"class_path": "rp2f.networks.ResNet"})
    subclass(Method, "method", default={"class_path": "rp2f.methods.RP2F"})
    parser.add_class_arguments(ReadoutOptions, "readout")
    uncalled: dict[str, Any] = {"instantiate": False, "fail_untyped": False}
    subclass((SteppedSGD, Optimizer), "optimizer", skip={"params"}, **uncalled)
    subclass(LRScheduler, "lr_scheduler", skip={"optimizer"}, **uncalled)
    add_trainer_arguments(parser)
    parser.set_defaults({"trainer.devices": 1} | ({"data.root": ""} if learns else {}))
    return parser


@dataclass(frozen=True)
class RunConfig:
    """All that a run is told.

    Args:
        settings: What is stored with the run, and compared when it continues.
        parent: The model that `learn` starts from.
        photos: Those that a Python program holds, in place of `data.root`.
        keeps_folder: False if `run_dir` is temporary, so that the run cannot be continued.
    """

    settings: Settings
    run_dir: str | None = None
    stop_after_task: int | None = None
    restart: bool = False
    parent: StoredRun | None = None
    photos: Photos | None = None
    keeps_folder: bool = True

    @classmethod
    def of(cls, options: Namespace, parent: StoredRun | None = None) -> "RunConfig":
        """Check resolved options, and turn them into plain values."""
        parser = run_parser(learns=parent is not None)
        how: Settings = {"format": "json", "skip_unset": False, "skip_validation": True}
        settings = json.loads(parser.dump(validated(parser, options), **how))
        own = {key: settings.pop(key) for key in ("run_dir", "stop_after_task", "restart")}
        settings = {k: v for k, v in settings.items() if k not in ("tuned", "recipe", "trust")}
        if parent:
            if not settings["data"]["root"]:
                raise InputError("data.root is needed: a folder of class folders, or a CSV file.")
            settings["ckpt_path"] = str(parent.checkpoint.path.absolute())
        return cls(_normalised(settings), parent=parent, **own)

    @property
    def known_tasks(self) -> int:
        """The number of tasks that the model had before this run."""
        return len(self.parent.checkpoint.model.tasks) if self.parent else 0

    def input_paths(self) -> list[Path]:
        """Return the files and folders that the run reads."""
        data, backbone = self.settings["data"], self.settings["backbone"].get("init_args", {})
        named = (data["root"], data["images"], data["unrelated"], backbone.get("weights"))
        names = [*named, self.settings.get("ckpt_path")]
        paths = (Path(name).expanduser() for name in names if isinstance(name, str))
        return [Path.cwd(), *filter(Path.exists, paths)]


def configure(
    layers: Sequence[Layer], flags: Sequence[str] = (), parent: StoredRun | None = None
) -> RunConfig:
    """Resolve the settings of a new run, or of one that teaches a `parent` more."""
    parser = run_parser(learns=parent is not None)
    return RunConfig.of(
        resolve(parser, layers, flags, inherited(parent) if parent else None), parent
    )


def require_trusted(stored: Settings, modules: Sequence[str], checkpoint: Path) -> None:
    """Refuse stored settings that would import more than rp2f's classes and these modules."""
    with as_input_error(f"The settings in {checkpoint} are damaged"), trusting(modules, checkpoint):
        merged(run_parser(learns=False), [Layer(stored)])
        for name in stored.get("readouts") or []:
            if name not in SHIPPED_READOUTS:
                build_custom_readout(name)


def _normalised(given: Settings) -> Settings:
    """Check the settings' ranges, and spell equal settings in one way."""
    if not 1 <= given["format"] <= CONFIG_FORMAT:
        raise InputError(
            f"The configuration has format {given['format']}; this rp2f reads 1 to {CONFIG_FORMAT}."
        )
    optimizer = given["optimizer"] or vars(OptimizerOptions()) | {"decay_at": []}
    if optimizer.get("class_path") == "rp2f.methods.SteppedSGD":  # stored by its options alone
        optimizer = optimizer["init_args"]
    require_ranges(given := given | {"optimizer": optimizer})
    data, trainer, readout = given["data"], given["trainer"], given["readout"]
    data["root"] = str(Path(data["root"]).expanduser().absolute())
    data["images"] = data["images"] and str(Path(data["images"]).expanduser().absolute())
    if data["train"]:
        data["dataset"] = "folders"
    elif data["test"]:
        raise InputError("data.test needs data.train.")
    data["flip"] = DataOptions(**data).mirrors
    data["unrelated"] = data["unrelated"] and unrelated_source(data["unrelated"])
    if str(trainer["devices"]).isdecimal():  # a flag gives it as text
        trainer["devices"] = int(trainer["devices"])
    # Lightning's defaults are left out, so that the file outlives options that it drops.
    trainer = {k: v for k, v in trainer.items() if v != TRAINER_DEFAULTS[k] or k == "devices"}
    if not given.get("ckpt_path"):  # a model keeps the features that it has
        readout["mirror"] &= data["flip"]
    if data["scenario"] != "classes":  # there is one task, and so no Task-IL
        readout |= {"task_heads": False, "task_statistics": False}
    if data["scenario"] == "blurry":
        trainer["max_epochs"] = 1
    return given | {"format": CONFIG_FORMAT, "trainer": trainer}
