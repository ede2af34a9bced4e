"""Teach an image classifier new tasks without the old images and without forgetting."""

# Importing rp2f must not import torch, so these functions import what they need.

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rp2f.errors import InputError

if TYPE_CHECKING:
    from rp2f.model.model import Model

__all__ = ["InputError", "fit", "load"]


def fit(photos: str | os.PathLike[str], *, config: str | None = None, **options: Any) -> "Model":
    """Learn a folder of class folders, as `rp2f fit --config folders.yaml` does.

    `config` names one more file. The other keywords are that command's options, such as
    `data={"tasks": 2}`. Without `run_dir`, nothing stays on disk.
    """
    from rp2f.commands.fit import Fit
    from rp2f.options.settings import as_flags
    from rp2f.training import fitting

    with TemporaryDirectory() as folder:
        files = ["--config=folders.yaml", *([f"--config={config}"] if config else [])]
        flags = as_flags({"data.root": photos, "run_dir": folder} | options)
        return fitting.fit(Fit("fit", "", [*files, *flags]).specification()).model.eval()


def load(
    checkpoint: str | os.PathLike[str], *, device: str = "cpu", trust: Sequence[str] = ()
) -> "Model":
    """Open a checkpoint as a model whose `predict` labels images.

    `trust` names the modules that it may import, for a backbone or a method of your own.
    """
    from rp2f.formats.checkpoint import read_checkpoint
    from rp2f.model.model import Model

    return Model.open(read_checkpoint(Path(checkpoint).expanduser()), trust).to(device)
