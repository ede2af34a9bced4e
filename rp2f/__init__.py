"""Teach an image classifier new tasks without the old images and without forgetting."""

# Importing rp2f must not import torch, so these functions import what they need.

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rp2f.errors import InputError

if TYPE_CHECKING:
    from rp2f.classifier import Classifier
    from rp2f.data.photos import Photos

__all__ = ["InputError", "fit", "load", "merge", "run"]


def fit(photos: "Photos", *, config: str | None = None, **options: Any) -> "Classifier":
    """Learn a folder, a CSV file, a mapping from names to images, or a torch Dataset.

    It does what `rp2f fit --config folders.yaml` does. `config` names one more file, and the other
    keywords are that command's options, such as `data={"tasks": 2}`. Without `run_dir`, nothing
    stays on disk.
    """
    from rp2f.classifier import fitted

    return fitted(photos, config, options)


def load(
    checkpoint: str | os.PathLike[str], *, device: str = "cpu", trust: Sequence[str] = ()
) -> "Classifier":
    """Open a checkpoint, or a run's folder, as a model that predicts and learns.

    `trust` names the modules that it may import, for a backbone or a method of your own.
    """
    from rp2f.classifier import Classifier
    from rp2f.formats.checkpoint import read_checkpoint

    return Classifier.open(read_checkpoint(checkpoint), trust).to(device)


def merge(
    models: Sequence["Classifier"],
    *,
    base: "Classifier | None" = None,
    images: str | os.PathLike[str] | None = None,
) -> "Classifier":
    """Return one model that knows all that these do. They are left as they are.

    `base` is the model that they grew from, if any. Encoders that were adapted apart need a folder
    of unlabelled `images`.
    """
    from rp2f.classifier import merged

    return merged(models, base, images)


def run(*configs: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
    """Do what `rp2f fit` does with these files and options, and return what `results.json` holds.

    `data={"train": ..., "test": ...}` takes torch Datasets.
    """
    from rp2f.experiment import run_experiment

    return run_experiment(configs, options)
