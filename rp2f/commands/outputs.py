"""The files that a command reads a model from and writes its answer to."""

import os
from pathlib import Path

from rp2f.commands.announce import note
from rp2f.data.pictures import SUFFIXES
from rp2f.errors import InputError
from rp2f.training.checkpoint import Saved, read_checkpoint
from rp2f.training.folder import RunFolder


def open_checkpoint(text: str) -> Saved:
    saved = read_checkpoint(Path(text).expanduser())
    if saved.mid_task:
        note(f"{saved.path} was saved in the middle of task {saved.state.record.learnt + 1}.")
    return saved


def output_file(text: str, checkpoint: Path) -> Path:
    """Refuse, before any work, a place that cannot be written or holds something of value."""
    output = Path(text).expanduser()
    if output.is_dir():
        raise InputError(f"--output {output} is a folder; it should name a file.")
    if output.exists() and not output.is_file():
        raise InputError(f"--output {output} is not an ordinary file.")
    run = RunFolder(checkpoint.resolve().parent.parent)
    own = (run.results, run.config) if run.checkpoint.exists() else ()
    if output.resolve() in (checkpoint.resolve(), *own):
        raise InputError(f"--output {output} would overwrite a file of the run itself.")
    if output.exists() and output.suffix.lower() in (".ckpt", *SUFFIXES):
        raise InputError(f"--output {output} would overwrite a checkpoint or an image.")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"--output {output} cannot be written, as {folder} is no writable folder.")
    return output
