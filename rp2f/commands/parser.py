"""LightningCLI as every command uses it: shipped configurations and short errors."""

import logging
import warnings
from argparse import ArgumentError
from difflib import get_close_matches
from importlib import resources
from pathlib import Path
from typing import NoReturn

from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from rp2f.errors import InputError

# Advice for people who write Lightning code, which a user of rp2f cannot act on.
_NOISE = (
    r".*isinstance\(treespec, LeafSpec\)",
    r"GPU available but not used",
    r"Grad strides do not match bucket view strides",
    r"The number of training batches .* is smaller than the logging interval",
    r".*find_unused_parameters=True was specified",
)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


class Command(LightningCLI):
    """Parses one command's options when it is created; `execute` then does the work."""

    def __init__(self, name: str, description: str, args: list[str]) -> None:
        for logger in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(logger).setLevel(logging.WARNING)
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        super().__init__(
            args=args,
            run=False,
            parser_class=Parser,
            parser_kwargs={
                "prog": f"rp2f {name}",
                "description": description,
                "usage": "%(prog)s [options]",
                "exit_on_error": False,
            },
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def execute(self) -> None:
        raise NotImplementedError

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """Commands declare all of their options in `add_arguments_to_parser`."""

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """There is no one LightningModule to configure: a method makes one for each phase."""

    def _set_seed(self) -> None:
        """A run derives its randomness from the seed afresh in every epoch."""

    def instantiate_classes(self) -> None:
        """Commands build what they need in `execute`."""

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        try:
            self.config = parser.parse_args(_with_configs_located(args))
        except ArgumentError as error:
            raise InputError(self.explain(str(error))) from error

    def explain(self, message: str) -> str:
        """Shorten one of jsonargparse's messages."""
        return message


def shipped_configs() -> dict[str, Path]:
    folder = Path(str(resources.files("rp2f.configs")))
    return {path.name: path for path in sorted(folder.glob("*/*.yaml"))}


def _with_configs_located(args: list[str]) -> list[str]:
    located: list[str] = []
    for arg in args:
        if arg.startswith("--config="):
            located += ["--config", _locate(arg.removeprefix("--config="))]
        else:
            located.append(_locate(arg) if located[-1:] in (["--config"], ["-c"]) else arg)
    return located


def _locate(name: str) -> str:
    """A local file, else the shipped one of that name."""
    local, shipped = Path(name).expanduser(), shipped_configs()
    if local.exists() and not local.is_dir():
        return str(local)
    if found := shipped.get(name) or shipped.get(f"{name}.yaml"):
        return str(found)
    close = get_close_matches(name, shipped, n=1, cutoff=0.8)
    hint = f"Did you mean {close[0]}?" if close else f"Shipped: {', '.join(sorted(shipped))}."
    raise InputError(f"There is no configuration file {name}. {hint}")
