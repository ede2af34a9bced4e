"""All that a run is told, as plain values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rp2f.data.photos import Photos
from rp2f.data.sources.unrelated import located
from rp2f.errors import InputError
from rp2f.model.model import Model
from rp2f.options.data import DataOptions
from rp2f.options.run import CONFIG_FORMAT, OptimizerOptions
from rp2f.options.settings import Settings, require_ranges
from rp2f.training.folder import Saved
from rp2f.training.trainers import DEFAULTS


@dataclass(frozen=True)
class Specification:
    """
    Args:
        settings: What is stored with the run, and compared when it continues.
        trainer: Gives the Trainer's options, with new objects at every call.
        parent: The checkpoint that `learn` starts from, and `before` its model.
        photos: Those that a Python program holds, in place of `data.root`.
    """

    settings: Settings
    trainer: Callable[[], dict[str, Any]]
    run_dir: str | None = None
    stop_after_task: int | None = None
    restart: bool = False
    parent: Saved | None = None
    before: Model | None = None
    photos: Photos | None = None

    @property
    def known_tasks(self) -> Sequence[list[str]]:
        """Those that the model had before this run."""
        return self.parent.checkpoint.model.tasks if self.parent else []

    def places(self) -> list[Path]:
        """Where the run reads from."""
        data, backbone = self.settings["data"], self.settings["backbone"].get("init_args", {})
        named = (data["root"], data["images"], data["unrelated"], backbone.get("weights"))
        names = [*named, self.settings.get("ckpt_path")]
        paths = (Path(name).expanduser() for name in names if isinstance(name, str))
        return [Path.cwd(), *filter(Path.exists, paths)]


def settled(given: Settings) -> Settings:
    """Checked, and spelt in one way."""
    if not 1 <= given["format"] <= CONFIG_FORMAT:
        raise InputError(
            f"The configuration has format {given['format']}; this rp2f reads 1 to {CONFIG_FORMAT}."
        )
    require_ranges(given := given | {"optimizer": _optimizer(given["optimizer"])})
    data, trainer = dict(given["data"]), dict(given["trainer"])
    data["root"] = str(Path(data["root"]).expanduser().absolute())
    data["images"] = data["images"] and str(Path(data["images"]).expanduser().absolute())
    if data["train"]:
        data["dataset"] = "folders"
    elif data["test"]:
        raise InputError("data.test needs data.train.")
    data["flip"] = DataOptions(**data).mirrors
    data["unrelated"] = data["unrelated"] and located(data["unrelated"])
    if str(trainer["devices"]).isdecimal():  # a flag gives it as text
        trainer["devices"] = int(trainer["devices"])
    # Lightning's defaults are left out, so that the file outlives options that it drops.
    trainer = {k: v for k, v in trainer.items() if v != DEFAULTS[k] or k == "devices"}
    own = {"format": CONFIG_FORMAT, "data": data, "trainer": trainer}
    own["readout"] = readout = dict(given["readout"])
    if not given.get("ckpt_path"):  # a model keeps the features that it has
        readout["mirror"] &= data["flip"]
    if data["scenario"] != "classes":  # there is one task, and so no Task-IL
        readout |= {"task_heads": False, "task_statistics": False}
    if data["scenario"] == "blurry":
        trainer["max_epochs"] = 1
    return given | own


def _optimizer(given: Settings | None) -> Settings:
    """The default one is stored by its options alone."""
    if not given:
        return vars(OptimizerOptions()) | {"decay_at": []}
    return given["init_args"] if given["class_path"] == "rp2f.methods.SteppedSGD" else given
