"""Building a run's augmentation. Predicting must not import this, as it needs torchvision."""

from dataclasses import replace

import torch
from torch import nn
from torchvision.transforms import v2

from rp2f.config.options import DataOptions
from rp2f.config.settings import build_objects
from rp2f.data.augment import Augmentation
from rp2f.errors import InputError, as_input_error

Transforms = list[v2.Transform | nn.Module]


def augmentation_of(options: DataOptions, size: tuple[int, int]) -> Augmentation:
    """Build the augmentation. Refuse transforms that fail at this size, or change shape or type."""
    if not options.transforms:
        return Augmentation(options.crop_padding, options.mirrors, share=options.train_crop)
    with as_input_error("data.transforms"):
        given = {"transforms": [*options.transforms]}
        transforms = build_objects(given, transforms=Transforms).transforms
    built_in = {
        "RandomCrop": options.crop_padding and "--data.crop_padding 0",
        "RandomHorizontalFlip": options.mirrors and "--data.flip false",
    }
    for name in (type(each).__name__ for each in transforms):
        if remedy := built_in.get(name):
            raise InputError(f"{name} would repeat what rp2f does. Leave it out, or pass {remedy}.")
    augmentation = Augmentation(options.crop_padding, options.mirrors, transforms)
    images, generator = torch.zeros(8, *size, 3, dtype=torch.uint8), torch.Generator()
    form = f"data.transforms must take and give uint8 tensors [3, {size[0]}, {size[1]}]"
    with as_input_error(form):
        changed = augmentation.apply(images, augmentation.draw(len(images), generator))
    if (changed.shape, changed.dtype) != (images.shape, images.dtype):
        raise InputError(f"{form}. rp2f scales and normalises the images itself.")
    return replace(augmentation, share=options.train_crop)
