"""Fusing the encoders of separately adapted models, by RP2F's product of Gaussians."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from rp2f.console import note
from rp2f.errors import InputError
from rp2f.images.folders import files_under
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader
from rp2f.maths.regression import drift_map
from rp2f.model.model import Model
from rp2f.storage.schema import FUSED_ADAPTERS

LEAST_IMAGES, MOST_IMAGES = 50, 2000


def can_fuse(model: Model, other: Model) -> bool:
    """Whether both encoders began with the same weights, and differ only by fused adapters."""
    if any(m.metadata.settings["method"]["class_path"] != FUSED_ADAPTERS for m in (model, other)):
        return False
    adapted = {f"{name}.weight" for name in model.method.extractor.halves().layers()}
    return model.has_encoder_of(other, but=adapted)


def read_sample(place: str | os.PathLike[str], model: Model) -> ImageSet:
    """Read an evenly spaced sample of a folder's images, for `fuse_encoders`."""
    if not (folder := Path(place).expanduser()).is_dir():
        raise InputError(f"--images {folder} is not a folder.")
    files = [*files_under(folder)]
    reader = ImageReader(model.metadata.preprocessing, skip_broken=True)
    images = reader.read({"": files[:: math.ceil(len(files) / MOST_IMAGES) or 1]})
    note(*reader.notes())
    return images


@torch.no_grad()
def fuse_encoders(models: Sequence[Model], base: Model | None, images: ImageSet) -> None:
    """Give every model the fused encoder, and map its statistics to that by way of `images`.

    What the models inherited from a `base` counts once.
    """
    if (count := len(images)) < LEAST_IMAGES:
        raise InputError(f"--images needs at least {LEAST_IMAGES} images, and holds {count}.")
    everyone = [*models, base] if base else [*models]
    times = torch.tensor([1] * len(models) + ([1 - len(models)] if base else []))
    old_features = [_features(model, images) for model in everyone]

    # 1. Average the adapted weights by each model's importance, including that of its start.
    importances = [model.stored()[1]["method.importance"] for model in everyone]
    starts = [m.metadata.settings["method"]["init_args"]["start_importance"] for m in everyone]
    learnt = torch.tensor([importance.item() for importance in importances])
    precisions = times * (learnt + torch.tensor(starts))
    encoders = [model.method.extractor.halves().layers() for model in everyone]
    for name in encoders[0]:
        weights = torch.stack([layers[name].weight for layers in encoders])
        fused = torch.tensordot((precisions / precisions.sum()).to(weights), weights, dims=1)
        for layers in encoders:
            layers[name].weight.copy_(fused)
    importances[0].fill_((times * learnt).sum().item())  # the first model becomes the merged one

    # 2. Map each model's statistics from its old features to the fused encoder's.
    new_features = _features(models[0], images)
    classes = len({name for model in models for name in model.classes})
    for model, old in zip(everyone, old_features, strict=True):
        assert model.statistics
        new_from_old = drift_map(old, new_features, classes)
        model.fitted.gaussians.statistics = model.statistics.mapped(new_from_old)


def _features(model: Model, images: ImageSet) -> Tensor:
    return torch.cat([part for _, part in model.lookup(images)(images.keys.unique())]).double()
