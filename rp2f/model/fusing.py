"""One encoder for models that were adapted apart: RP2F's product of Gaussians, across sites."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from rp2f.console import note
from rp2f.errors import InputError, counted
from rp2f.images.folders import files_under
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader
from rp2f.maths.regression import drift_map
from rp2f.model.model import Model

LEAST_IMAGES, MOST_IMAGES = 50, 2000
_METHOD = "rp2f.methods.FusedAdapters"
_IMPORTANCE = "method.importance"


def can_fuse(model: Model, other: Model) -> bool:
    """Whether both have fused adapters, and nothing else, into the same start."""
    if any(m.metadata.settings["method"]["class_path"] != _METHOD for m in (model, other)):
        return False
    adapted = {f"{name}.weight" for name in model.method.extractor.halves().layers()}
    return model.has_encoder_of(other, but=adapted)


def read_sample(place: str | os.PathLike[str], model: Model) -> ImageSet:
    """Read an even sample of a folder's photos, to fuse encoders on."""
    if not (folder := Path(place).expanduser()).is_dir():
        raise InputError(f"--images {folder} is no folder.")
    files = [*files_under(folder)]
    reader = ImageReader(model.metadata.preprocessing, skip_broken=True)
    images = reader.read({"": files[:: math.ceil(len(files) / MOST_IMAGES) or 1]})
    note(*reader.notes())
    return images


@torch.no_grad()
def fuse_encoders(models: Sequence[Model], base: Model | None, images: ImageSet) -> None:
    """Give all of them the fused encoder, and carry each one's statistics to it on the `images`.

    What the models inherited from a `base` counts once.
    """
    if len(images) < LEAST_IMAGES:
        raise InputError(
            f"--images holds {counted(len(images), 'image')}, and needs at least {LEAST_IMAGES}."
        )
    signed = [*((model, 1) for model in models), *([(base, 1 - len(models))] if base else [])]
    befores = [_features(model, images) for model, _ in signed]
    learnt = [model.stored()[1][_IMPORTANCE] for model, _ in signed]
    precisions = torch.stack(
        [sign * (own + _start(model)) for own, (model, sign) in zip(learnt, signed, strict=True)]
    )
    layers = [model.method.extractor.halves().layers() for model, _ in signed]
    for name in layers[0]:
        weights = torch.stack([own[name].weight for own in layers])
        fused = torch.tensordot(precisions / precisions.sum(), weights, dims=1)
        for own in layers:
            own[name].weight.copy_(fused)
    learnt[0].fill_(sum(sign * own.item() for own, (_, sign) in zip(learnt, signed, strict=True)))

    after = _features(models[0], images)
    classes = len({name for model in models for name in model.classes})
    for (model, _), before in zip(signed, befores, strict=True):
        assert model.statistics
        carried = model.statistics.mapped(drift_map(before, after, classes))
        model.fitted.gaussians.statistics = carried


def _start(model: Model) -> float:
    return float(model.metadata.settings["method"]["init_args"]["start_importance"])


def _features(model: Model, images: ImageSet) -> Tensor:
    return torch.cat([part for _, part in model.lookup(images)(images.keys.unique())]).double()
