"""Listing labelled images that a Python program holds: in a mapping, or in a torch Dataset."""

import operator
import os
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from rp2f.errors import InputError
from rp2f.images.folders import files_under
from rp2f.images.inputs import ImageInput, ImageItem, InMemory, each_image, snapshot
from rp2f.images.names import usable_name


def class_order(dataset: Dataset[Any], labels: Iterable[str]) -> list[str]:
    """Return a Dataset's class names in the order of their numbers."""
    classes = getattr(_source_of(dataset, 0), "classes", ())
    return [*map(_name, map(str, classes)), *sorted(filter(str.isdecimal, labels), key=int)]


def by_label(photos: Any) -> dict[str, list[ImageItem]]:
    """List the images of each label. Only images that come from an iterator are copied now."""
    if not isinstance(photos, Mapping | Dataset):
        raise InputError(
            "Photos are a folder, a CSV file, a mapping from names to images or a torch Dataset, "
            f"not {type(photos).__name__}."
        )
    files = _list_mapping(photos) if isinstance(photos, Mapping) else _list_dataset(photos)
    if not files:
        raise InputError("The input holds no photos.")
    return files


def _list_mapping(mapping: Mapping[Any, Any]) -> dict[str, list[ImageItem]]:
    files: dict[str, list[ImageItem]] = {}
    for label, given in mapping.items():
        items = files.setdefault(name := _name(label), [])
        images = each_image(given)
        if not isinstance(images, Sequence | np.ndarray | Tensor):  # it may reuse its buffer
            images = map(snapshot, images)
        for number, image in enumerate(images, start=1):
            items += _items(image, f"image {number} of {name!r}")
    return files


def _items(image: ImageInput | InMemory, name: str) -> Iterable[ImageItem]:
    if isinstance(image, str | os.PathLike):
        return files_under(path) if (path := Path(image).expanduser()).is_dir() else [str(path)]
    return [image if isinstance(image, InMemory) else InMemory(name, lambda: image)]


def _list_dataset(dataset: Any) -> dict[str, list[ImageItem]]:
    """List a Dataset's items. A numeric label is looked up in `classes`, as torchvision has it."""
    files: dict[str, list[ImageItem]] = {}
    lock, checked = Lock(), set[int]()

    def image_at(index: int) -> ImageInput:
        with lock:  # images are read in threads, which a Dataset need not expect
            return snapshot(dataset[index][0])

    is_stream = isinstance(dataset, IterableDataset)
    pairs = dataset if is_stream else map(dataset.__getitem__, range(len(dataset)))
    for index, pair in enumerate(pairs):
        if not (isinstance(pair, tuple | list) and len(pair) >= 2):
            raise InputError(f"Item {index} of the Dataset is not an (image, label) pair.")
        source = _source_of(dataset, index)
        if not isinstance(pair[1], str) and id(source) not in checked:
            _require_unchanged_labels(source)
            checked.add(id(source))
        name = _name(pair[1], getattr(source, "classes", ()))
        get = partial(snapshot, snapshot(pair[0])) if is_stream else partial(image_at, index)
        files.setdefault(name, []).append(InMemory(f"item {index}", get))
    return files


def _source_of(dataset: Any, index: int) -> Any:
    """Return the Dataset that an item comes from, through any subsets and concatenations."""
    if isinstance(dataset, Subset):
        return _source_of(dataset.dataset, dataset.indices[index])
    if isinstance(dataset, ConcatDataset):
        part = bisect(dataset.cumulative_sizes, index)
        return _source_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return dataset


def _require_unchanged_labels(dataset: Any) -> None:
    """Refuse a `target_transform` after which labels are no longer positions in `classes`."""
    transform, classes = getattr(dataset, "target_transform", None), getattr(dataset, "classes", ())
    if transform is None:
        return
    with suppress(LookupError, TypeError, ValueError):  # it may not take every class's number
        if all(operator.index(transform(number)) == number for number in range(len(classes))):
            return
    raise InputError(
        "The Dataset's target_transform changes its labels' numbers, so its `classes` no longer "
        "name them. Leave the transform out, or have it return each class's name."
    )


def _name(label: Any, classes: Sequence[Any] = ()) -> str:
    if not isinstance(label, str):
        try:
            number = operator.index(label)
        except TypeError:
            raise InputError(f"A label is a name or a whole number, unlike {label!r}.") from None
        label = str(classes[number] if 0 <= number < len(classes) else number)
    return usable_name(label)
