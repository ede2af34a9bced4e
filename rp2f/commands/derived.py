"""What `edit` and `merge` share: they make a model from others, with no images and no run."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rp2f.errors import InputError, counted
from rp2f.model.model import Model
from rp2f.training.folder import RunFolder, Saved


class PlainParser(ArgumentParser):
    """Class names are text, which jsonargparse would read as YAML."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.")


class Derived:
    def __init__(self, name: str, description: str, args: list[str]) -> None:
        parser = PlainParser(prog=f"rp2f {name}", description=description, allow_abbrev=False)
        self.add_arguments(parser)
        add = parser.add_argument
        add("--run_dir", required=True, metavar="DIR", help="A new folder for the result.")
        trusting = "Let a checkpoint import this module, for a class of your own."
        add("--trust", action="append", default=[], metavar="MODULE", help=trusting)
        self.config = parser.parse_intermixed_args(args)

    def add_arguments(self, parser: ArgumentParser) -> None:
        raise NotImplementedError

    def open(self, path: str) -> tuple[Saved, Model]:
        saved = Saved.read(path)
        return saved, Model.open(saved.checkpoint, self.config.trust)

    def write(self, model: Model, parents: Sequence[Saved], report: Sequence[str]) -> None:
        folder = RunFolder(Path(self.config.run_dir).expanduser())
        folder.write_model(model, parents)
        print(*report, sep="\n")
        print(f"The model has {counted(len(model.classes), 'class')}.")
        print(f"Checkpoint: {folder.checkpoint}")
