"""The files that a command reads a model from and writes its answer to."""

import os
from collections.abc import Iterable
from pathlib import Path

from jsonargparse import ActionYesNo, ArgumentParser, Namespace

from rp2f.console import note
from rp2f.data.pictures import SUFFIXES
from rp2f.errors import InputError
from rp2f.formats import RUN_FILES
from rp2f.formats.checkpoint import Checkpoint, located, read_checkpoint
from rp2f.model.model import Model
from rp2f.options.data import DataOptions


def add_switch(parser: ArgumentParser, flag: str, help: str) -> None:
    """An option that is off unless it stands alone, or with `true`."""
    parser.add_argument(flag, action=ActionYesNo, nargs="?", default=False, help=help)


def add_checkpoint_arguments(
    parser: ArgumentParser, help: str = "A checkpoint, or a run's folder."
) -> None:
    parser.add_argument("--ckpt_path", type=str, required=True, help=help)
    parser.add_argument(
        "--trust",
        action="append",
        metavar="MODULE",
        help="Let the checkpoint import this module, for a class of your own. It may be repeated.",
    )


def add_output_arguments(parser: ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument(
        "--output", type=str if required else str | None, required=required, help=help
    )
    add_switch(parser, "--overwrite", "Let --output replace a file.")


def add_reject_argument(parser: ArgumentParser) -> None:
    help = "Give no label to the least familiar images: this share of those of the known classes."
    parser.add_argument("--reject", type=float | None, metavar="SHARE", help=help)


def add_columns_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data.columns",
        nargs=2,
        type=str,
        default=[*DataOptions.columns],
        metavar="HEADER",
        help="The headers of the paths and of the labels, if the root is a CSV file.",
    )


def add_device_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--trainer.accelerator", type=str, default="auto", help="`auto` is CUDA or the CPU.")
    add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")


def open_model(options: Namespace, checkpoint: Checkpoint | None = None) -> Model:
    checkpoint = checkpoint or read_checkpoint(options.ckpt_path)
    if checkpoint.model.mid_task:
        note(f"{checkpoint.path} was saved in the middle of task {checkpoint.model.learnt + 1}.")
    return Model.open(checkpoint, options.trust or [])


def output_file(options: Namespace, suffix: str, inputs: Iterable[Path] = ()) -> Path:
    """Refuse, before any work, a place that cannot be written or holds something of value.

    In a folder among the `inputs`, only a file with the output's usual `suffix` is none itself.
    """
    output, checkpoint = Path(options.output).expanduser(), located(options.ckpt_path)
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
