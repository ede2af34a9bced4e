"""`rp2f learn`: a new run that starts from a checkpoint and adds photos to it."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.config_files import setting_in_configs
from rp2f.commands.fit import Fit
from rp2f.commands.outputs import add_checkpoint_arguments, add_switch
from rp2f.errors import InputError, reported
from rp2f.model.model import Model
from rp2f.model.trust import trusting
from rp2f.training.folder import Saved
from rp2f.training.inheritance import inherited
from rp2f.training.specification import Specification


class Learn(Fit):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        help = "The model to start from. Its settings are the defaults, and it is left as it is."
        add_checkpoint_arguments(parser, help)
        relabel = "Go ahead with an update that empties a class or moves much of one."
        add_switch(parser, "--relabel", relabel)
        super().add_arguments_to_parser(parser)
        parser.set_defaults({"data.root": ""})

    def parse(self, args: list[str], defaults: tuple[str, ...] = ()) -> Namespace:
        """The checkpoint is opened ahead of the other options, as their defaults come from it."""
        scout = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        scout.add_argument("--ckpt_path", nargs="?")
        scout.add_argument("--trust", nargs="?", action="append", default=[])
        found, stored = scout.parse_known_args(args)[0], {"data": {"dataset": "folders"}}
        if path := found.ckpt_path or setting_in_configs(args, "ckpt_path"):
            self.parent = Saved.read(path)
            trusted = [*filter(None, found.trust)]
            self.before = Model.open(self.parent.checkpoint, trusted, to_learn=True)
            stored = inherited(self.parent)
            # So that neither its model nor its recipe names anything that is not trusted.
            with reported(f"The settings in {path} are damaged"), trusting(trusted, Path(path)):
                self.parser.parse_args(["--config", json.dumps(stored), f"--ckpt_path={path}"])
        return super().parse(args, ("--config", json.dumps(stored)))

    def specification(self) -> Specification:
        if not self.config.data.root:
            raise InputError("data.root is needed: a folder of class folders, or a CSV file.")
        own = super().specification()
        settings = own.settings | {"ckpt_path": str(self.parent.checkpoint.path.absolute())}
        del settings["trust"]
        return replace(own, settings=settings, parent=self.parent, before=self.before)
