"""What the commands share: their parsers, the model that they open and the file that they write."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, Namespace

from rp2f.cli import COMMANDS
from rp2f.config.parser import Layer, Parser, add_switch, merged, validated
from rp2f.console import note
from rp2f.errors import InputError
from rp2f.images.decoding import SUFFIXES
from rp2f.model.model import Model
from rp2f.storage import RUN_FILES
from rp2f.storage.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from rp2f.storage.config_files import read_layer


class PlainParser(argparse.ArgumentParser):
    """For commands that take class names, which jsonargparse would read as YAML."""

    def __init__(self, command: str = "", **options: Any) -> None:
        super().__init__(
            f"rp2f {command}", description=COMMANDS.get(command), allow_abbrev=False, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.")


def new_parser(command: str, kind: type[Parser] = Parser) -> Parser:
    parser = kind(prog=f"rp2f {command}", description=COMMANDS[command])
    parser.add_argument("-c", "--config", action="config", help="A file with these options.")
    return parser


def read_configs(args: Sequence[str]) -> tuple[list[Layer], list[str]]:
    """Return the files that `--config` names, and the other flags, which override those."""
    parser = PlainParser(add_help=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, flags = parser.parse_known_args(args)
    return [*map(read_layer, found.config)], flags


def parse(parser: Parser, args: Sequence[str]) -> Namespace:
    return validated(parser, merged(parser, *read_configs(args)))


def add_output_arguments(parser: ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument(
        "--output", type=str if required else str | None, required=required, help=help
    )
    add_switch(parser, "--overwrite", "Let --output replace a file.")


def add_answer_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--task", type=int | None, help="Choose among this task's classes alone.")
    help = "Give no label to the least familiar images: this share of those of the known classes."
    parser.add_argument("--reject", type=float | None, metavar="SHARE", help=help)


def add_device_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--trainer.accelerator", type=str, default="auto", help="`auto` is CUDA or the CPU.")
    add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")


def open_model(options: Namespace, checkpoint: Checkpoint | None = None) -> Model:
    checkpoint = checkpoint or read_checkpoint(options.ckpt_path)
    if checkpoint.model.mid_task:
        note(f"{checkpoint.path} was saved in the middle of {checkpoint.model.place}.")
    return Model.open(checkpoint, options.trust)


def output_file(options: Namespace, suffix: str, inputs: Iterable[Path] = ()) -> Path:
    """Refuse, before any work, a place that cannot be written or holds something of value.

    Every file in a folder of `inputs` counts as an input, unless it has the output's `suffix`.
    """
    output, checkpoint = Path(options.output).expanduser(), checkpoint_path(options.ckpt_path)
    if output.is_dir():
        raise InputError(f"--output {output} is a folder; it should name a file.")
    if output.exists() and not output.is_file():
        raise InputError(f"--output {output} is not an ordinary file.")
    real, run = Path(os.path.realpath(output)), checkpoint.resolve().parent
    own = [run.with_name(name) for name in RUN_FILES] if run.name == "checkpoints" else []
    if real in (checkpoint.resolve(), *own):
        raise InputError(f"--output {output} would overwrite a file of the run itself.")
    if os.path.lexists(output):
        configs = [Path(file.absolute) for file in options.config or [] if file]
        for read in (path.resolve() for path in (*inputs, *configs)):
            if real == read or (real.is_relative_to(read) and real.suffix.lower() != suffix):
                raise InputError(f"--output {output} would overwrite an input of this command.")
        if output.suffix.lower() in (".ckpt", *SUFFIXES):
            raise InputError(f"--output {output} would overwrite a checkpoint or an image.")
        if not options.overwrite:
            raise InputError(f"--output {output} exists. Pass --overwrite true to replace it.")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"--output {output} cannot be written, as {folder} is no writable folder.")
    return output
