"""`rp2f learn`: a new run that starts from a checkpoint and adds a folder's classes."""

import argparse
import json
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import ArgsType, LightningArgumentParser

from rp2f.commands.config_files import setting_in_configs
from rp2f.commands.fit import Fit
from rp2f.commands.outputs import add_checkpoint_arguments
from rp2f.data.module import TaskData
from rp2f.data.sources.unrelated import DOWNLOADS, needs_download
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.methods.recipe import Recipe
from rp2f.results.record import SETTINGS
from rp2f.results.settings import differences
from rp2f.training.checkpoint import Saved, read_checkpoint
from rp2f.training.experiment import reassemble
from rp2f.training.folder import RunFolder
from rp2f.training.state import RunState

# Besides the model, only options that take plain values are inherited. None of those names a class
# or a place to write, or describes the old data or the machine that the old run was on.
_INHERITED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("backbone", "method"), ("class_path", "init_args", "dict_kwargs")),
    "data": (
        *("validation", "holdout", "batch_size", "eval_batch_size", "crop_padding", "flip"),
        *("image_size", "mean", "std", "unrelated", "bit_depth"),
    ),
    "optimizer": tuple(field.name for field in fields(Recipe)),
    "trainer": (
        *("max_epochs", "precision", "limit_train_batches", "log_every_n_steps"),
        *("gradient_clip_val", "gradient_clip_algorithm", "deterministic", "benchmark"),
        *("enable_progress_bar", "enable_model_summary", "detect_anomaly"),
    ),
}
_LASTING = ("backbone.", "method.class_path", "data.image_size", "data.mean", "data.std")


class Learn(Fit):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        help = "The model to start from. Its settings are the defaults, and it is left as it is."
        add_checkpoint_arguments(parser, help)
        super().add_arguments_to_parser(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        stored: dict[str, Any] = {"data": {"dataset": "folders"}}
        if parent := _checkpoint_in(args):
            reassemble(parent, {})  # so its backbone and method name nothing that is not trusted
            self.parent, self.known_tasks = parent, parent.state.record.learnt
            stored = _inherited(parent.state.record.config)
        parser.set_defaults({"data.root": ""})
        self._parse_after(parser, ["--config", json.dumps(stored)], args)

    def _settings(self) -> dict[str, Any]:
        if not self.config.data.root:
            raise InputError("data.root is needed: the folder with the new classes.")
        if self.parent.mid_task:
            raise InputError(
                f"{self.parent.path} was saved in the middle of task {self.known_tasks + 1}. "
                "Finish that task first, with the command that began it."
            )
        own = RunFolder(Path(self.config.run_dir or "runs").expanduser()).checkpoint
        if own.resolve() == self.parent.path.resolve():
            raise InputError(f"{self.parent.path} would be overwritten. Choose another --run_dir.")
        settings = super()._settings() | {"ckpt_path": str(self.parent.path.absolute())}
        del settings["trust"]
        return settings

    def _check(self, method: Method) -> None:
        lasting = (*_LASTING, *(f"method.{option}" for option in method.lasting_options))
        changes = differences(self.parent.state.record.config, self.settings)
        refused = [line for key, line in changes.items() if key.startswith(lasting)]
        was, now = self.parent.state.preprocessing.bits, self.config.data.bit_depth
        if was and now and was != now:
            refused.append(f"  data.bit_depth: was {was}, now {now}")
        if refused:
            raise InputError("\n".join(["These cannot change in a trained model:", *refused]))
        if method.cannot_learn_more:
            raise InputError(f"{method.name} cannot learn more: {method.cannot_learn_more}.")

    def inputs(self, data: TaskData | None) -> dict[str, str | None]:
        return super().inputs(data) | {"starting model": self.parent.fingerprint()}

    def _read(self, data: TaskData, saved: Saved | None) -> None:
        data.prepare_like(self.parent.state.preprocessing)
        known = set(chain(*self.parent.tasks))
        origins = [origin.limited_to(known) for origin in self.parent.state.origins]
        data.read_for_training(
            self.parent.tasks, origins, saved.state.origins[-1] if saved else None
        )

    def _new(self, method: Method, data: TaskData) -> RunState:
        self.parent.restore(method)
        old, new = self.parent.state, self._blank(method, data)
        if old.record.split == new.record.split:
            new.record.matrices, new.record.scored = old.record.matrices, old.record.scored
        else:
            for task in range(1, self.known_tasks + 1):
                new.record.add_row({key: [None] * task for key in SETTINGS}, [0] * task)
        new.record.seconds, new.record.analyses = old.record.seconds, old.record.analyses
        new.record.releases, new.record.revisions = old.record.releases, old.record.revisions
        position = {name: getattr(old, name) for name in ("heads", "lesson", "step", "trainable")}
        return replace(new, **position)


def _checkpoint_in(args: list[str]) -> Saved | None:
    """Opened ahead of the other options, as their defaults come from it."""
    scout = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    scout.add_argument("--ckpt_path", nargs="?")
    scout.add_argument("--trust", nargs="?", action="append", default=[])
    found = scout.parse_known_args(args)[0]
    path = found.ckpt_path or setting_in_configs(args, "ckpt_path")
    return read_checkpoint(Path(path).expanduser(), [*filter(None, found.trust)]) if path else None


def _inherited(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: config.get(key) for key in ("protocol", "seed_everything")}
    plain = {
        group: {key: config[group][key] for key in keys if key in config[group]}
        for group, keys in _INHERITED.items()
    }
    plain["data"] |= {"dataset": "folders", "tasks": 1}
    if needs_download(plain["data"].get("unrelated"), DOWNLOADS):  # which is the user's to ask for
        del plain["data"]["unrelated"]
    return kept | plain
