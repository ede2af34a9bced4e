"""`rp2f learn`: a new run that starts from a checkpoint and adds a folder's classes."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import ArgsType, LightningArgumentParser

from rp2f.commands.config_files import setting_in_configs, with_configs_located
from rp2f.commands.fit import Fit
from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.results.settings import differences
from rp2f.training.checkpoint import read_checkpoint
from rp2f.training.folder import RunFolder
from rp2f.training.state import RunState

# These described the old data, or the machine that the old run was on.
_FORGOTTEN = {
    "data": ("root", "class_order_seed", "skip_broken"),
    "trainer": (
        *("accelerator", "devices", "num_nodes", "strategy"),
        *("callbacks", "logger", "plugins", "profiler"),
    ),
}
_LASTING = ("backbone.", "method.class_path", "data.image_size", "data.mean", "data.std")


class Learn(Fit):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        help = "The model to start from. Its settings are the defaults, and it is left as it is."
        parser.add_argument("--ckpt_path", type=str, required=True, help=help)
        super().add_arguments_to_parser(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        stored: dict[str, Any] = {"data": {"dataset": "folders"}}
        if (path := _checkpoint_path(args)) is not None:
            self.parent = read_checkpoint(Path(path).expanduser())
            self.known_tasks = self.parent.state.record.learnt
            stored = _inherited(self.parent.state.record.config)
        parser.set_defaults({"data.root": ""})
        self._parse(parser, ["--config", json.dumps(stored), *with_configs_located(args)])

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
        return super()._settings() | {"ckpt_path": str(self.parent.path.absolute())}

    def _check(self, method: Method) -> None:
        lasting = (*_LASTING, *(f"method.{option}" for option in method.lasting_options))
        changes = differences(self.parent.state.record.config, self.settings)
        if refused := [line for key, line in changes.items() if key.startswith(lasting)]:
            raise InputError("\n".join(["These cannot change in a trained model:", *refused]))
        if method.cannot_learn_more:
            raise InputError(f"{method.name} cannot learn more: {method.cannot_learn_more}.")

    def _read(self, data: TaskData) -> None:
        data.prepare_like(self.parent.state.preprocessing)
        known = {name for task in self.parent.tasks for name in task}
        origins = [
            replace(origin, classes=[name for name in origin.classes if name in known])
            for origin in self.parent.state.origins
        ]
        data.read_for_training(self.parent.tasks, origins)

    def _new(self, method: Method, data: TaskData) -> RunState:
        self.parent.restore(method)
        old, new = self.parent.state, self._blank(method, data)
        if old.record.split == new.record.split:
            new.record.matrices = old.record.matrices
        else:
            for matrix in new.record.matrices.values():
                matrix.extend([None] * (task + 1) for task in range(self.known_tasks))
        new.record.seconds, new.record.analyses = old.record.seconds, old.record.analyses
        return replace(new, heads=old.heads, lesson=old.lesson, step=old.step)


def _checkpoint_path(args: list[str]) -> str | None:
    """Found ahead of the other options, as their defaults come from it."""
    scout = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    scout.add_argument("--ckpt_path", nargs="?")
    return scout.parse_known_args(args)[0].ckpt_path or setting_in_configs(args, "ckpt_path")


def _inherited(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if key not in ("ckpt_path", "variant")}
    for group, keys in _FORGOTTEN.items():
        kept[group] = {key: value for key, value in config[group].items() if key not in keys}
    kept["data"] |= {"dataset": "folders", "tasks": 1}
    return kept
