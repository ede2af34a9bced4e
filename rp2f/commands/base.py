"""LightningCLI as the commands use it: shipped configurations and short errors."""

from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

from rp2f.commands.config_files import with_configs_located
from rp2f.commands.parsing import Parser, parsed
from rp2f.training.lightning_noise import quieten_lightning

_PARSERS: dict[tuple[type, str], LightningArgumentParser] = {}


class LightningParser(Parser, LightningArgumentParser):
    """Lightning's parser, with short errors."""


class Command(LightningCLI):
    """Parses one command's options when it is created; `execute` then does the work."""

    def __init__(self, name: str, description: str, args: list[str]) -> None:
        self.name = name
        quieten_lightning()
        super().__init__(
            args=args,
            run=False,
            parser_class=LightningParser,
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

    def setup_parser(self, *args: Any) -> None:
        """A sweep or a Python program parses many command lines, and building is the slow part."""
        if (key := (type(self), self.name)) not in _PARSERS:
            super().setup_parser(*args)
            _PARSERS[key] = self.parser
        self.parser = _PARSERS[key]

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
        self.config = self.parse(args)

    def parse(self, args: list[str]) -> Namespace:
        return parsed(self.parser, with_configs_located(args))
