"""Teach an image classifier new tasks without the old images and without forgetting."""

import os
from typing import TYPE_CHECKING

from rp2f.errors import InputError

if TYPE_CHECKING:
    from rp2f.inference.classifier import Classifier

__all__ = ["InputError", "load"]


def load(checkpoint: str | os.PathLike[str], *, device: str = "cpu") -> "Classifier":
    """Open a run's `checkpoints/last.ckpt` as a model whose `predict` labels images."""
    from rp2f.inference.classifier import Classifier  # importing rp2f must not import torch

    return Classifier(checkpoint, device)
