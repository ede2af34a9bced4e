"""`rp2f fit`: start a run, continue it, or report that it is complete."""

from functools import cache
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from rp2f.commands.base import Command, LightningParser
from rp2f.commands.config_files import with_configs_located
from rp2f.commands.method_choice import with_method_settled
from rp2f.commands.outputs import add_columns_argument, add_switch
from rp2f.commands.parsing import parsed
from rp2f.data.transforms import Transforms
from rp2f.methods import Method, SteppedSGD
from rp2f.networks import Backbone
from rp2f.options.data import DataOptions
from rp2f.options.readout import ReadoutOptions
from rp2f.options.run import RunOptions
from rp2f.training import announce
from rp2f.training.fitting import fit
from rp2f.training.specification import Specification, settled

_OBJECTS = {"train": Dataset | None, "test": Dataset | None, "transforms": Transforms}
_HELP = {
    "train": "A torch Dataset of images and labels, in place of data.dataset and data.root.",
    "test": "Its test images. Null holds some of the others out.",
    "transforms": "torchvision's, or other modules, for each training image after crop and flip.",
}


class Fit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str | None, help="The run's folder. Null picks one under runs/.")
        add("--stop_after_task", type=int | None, help="End early, once this task is learnt.")
        add_switch(parser, "--restart", "Move the run in that folder aside, and train again.")
        tuned = "In a protocol file: settings that rp2f's methods get on that protocol."
        add("--tuned", type=dict[str, dict[str, Any]], default={}, help=tuned)
        recipe = "`muon`, `bfloat16` or `none`. Null takes the one that is `tuned` for the method."
        add("--recipe", type=str | None, help=recipe)
        parser.add_class_arguments(RunOptions, as_group=False)
        parser.add_class_arguments(DataOptions, "data", skip={"columns", *_OBJECTS})
        for name, kind in _OBJECTS.items():
            default: list[Any] | None = [] if name == "transforms" else None
            add(f"--data.{name}", type=kind, default=default, help=_HELP[name])
        add_columns_argument(parser)
        subclass = parser.add_subclass_arguments
        subclass(Backbone, "backbone", default={"class_path": "rp2f.networks.ResNet"})
        subclass(Method, "method", default={"class_path": "rp2f.methods.RP2F"})
        parser.add_class_arguments(ReadoutOptions, "readout")
        uncalled: dict[str, Any] = {"instantiate": False, "fail_untyped": False}
        subclass((SteppedSGD, Optimizer), "optimizer", skip={"params"}, **uncalled)
        subclass(LRScheduler, "lr_scheduler", skip={"optimizer"}, **uncalled)
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})

    def parse(self, args: list[str], defaults: tuple[str, ...] = ()) -> Namespace:
        def own_method_name(args: list[str]) -> str | None:
            method = parsed(self.parser, [*defaults, *args]).method
            return _built("method", method).name if method.class_path.startswith("rp2f.") else None

        def suits_recipes(args: list[str]) -> bool:
            if defaults:  # a model goes on as it was trained
                return False
            config = parsed(self.parser, args)
            own = config.backbone.class_path == "rp2f.networks.ResNet"
            return own and config.data.scenario == "classes"

        args = with_method_settled(with_configs_located(args), own_method_name, suits_recipes)
        return parsed(self.parser, [*defaults, *args])

    def specification(self) -> Specification:
        settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        own = {key: settings.pop(key) for key in ("run_dir", "stop_after_task", "restart")}
        del settings["tuned"], settings["recipe"]
        return Specification(
            settled(settings), lambda: dict(_built("trainer", self.config.trainer)), **own
        )

    def execute(self) -> None:
        if (outcome := fit(self.specification())).leads:
            announce.end(outcome.record, outcome.folder, restarted=self.config.restart)


def _built(key: str, options: Namespace) -> Any:
    return _parser_of(key).instantiate(Namespace(**{key: options.clone()}))[key]


@cache
def _parser_of(key: str) -> LightningParser:
    parser = LightningParser(exit_on_error=False)
    if key == "trainer":
        parser.add_lightning_class_args(Trainer, key)
    else:
        parser.add_subclass_arguments(Method, key)
    return parser
