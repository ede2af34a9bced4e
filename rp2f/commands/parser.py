"""LightningCLI as every command uses it: shipped configurations and short errors."""

import logging
import warnings
from argparse import ArgumentError
from typing import NoReturn

from jsonargparse import Namespace, set_parsing_settings
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from rp2f.commands.config_files import with_configs_located
from rp2f.commands.messages import shorten
from rp2f.errors import InputError

# Advice for people who write Lightning code, which a user of rp2f cannot act on.
_NOISE = (
    r".*isinstance\(treespec, LeafSpec\)",
    r"`broadcast_buffers` is deprecated",  # torch 2.11 lacks its successor
    r"GPU available but not used",
    r"Grad strides do not match bucket view strides",
    r"The number of training batches .* is smaller than the logging interval",
    r"The `srun` command is available on your system but is not used",
)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


class Command(LightningCLI):
    """Parses one command's options when it is created; `execute` then does the work."""

    def __init__(self, name: str, description: str, args: list[str]) -> None:
        self.name = name
        warnings.filterwarnings("ignore", module="PIL")  # about metadata and size, not pixels
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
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
        self._parse(parser, with_configs_located(args))

    def _parse(self, parser: LightningArgumentParser, args: list[str]) -> None:
        try:
            self.config = parser.parse_args(args)
            _refuse_nulls(parser, self.config)
        except ArgumentError as error:
            keys = [action.dest for action in parser._actions]
            raise InputError(shorten(str(error), keys)) from error


def _refuse_nulls(parser: LightningArgumentParser, config: Namespace) -> None:
    """jsonargparse takes null for any type, unless it has another marker for "not given".

    That marker is not left on, because with it some nulls are written out as the text "None".
    """
    set_parsing_settings(unset_sentinel=True)
    try:
        parser.validate(config)
    except (TypeError, KeyError) as error:
        parser.error(str(error), error)
    finally:
        set_parsing_settings(unset_sentinel=False)
