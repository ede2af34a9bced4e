"""Teach an image classifier new tasks without the old images and without forgetting."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rp2f.errors import InputError

if TYPE_CHECKING:
    from rp2f.inference.classifier import Classifier

__all__ = ["InputError", "load"]


def load(
    checkpoint: str | os.PathLike[str], *, device: str = "cpu", trust: Sequence[str] = ()
) -> "Classifier":
    """Open a run's `checkpoints/last.ckpt` as a model whose `predict` labels images.

    `trust` names the modules that it may import, for a backbone or a method of your own.
    """
    from rp2f.inference.classifier import Classifier  # importing rp2f must not import torch

    return Classifier(checkpoint, device, [trust] if isinstance(trust, str) else trust)
