"""Labelled photos as users give them: class folders, a CSV file, a mapping or a torch Dataset."""

import operator
import os
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from rp2f.data.given import Given, InMemory, Item, each_image
from rp2f.data.layout import Layout
from rp2f.data.listing import class_folders, files_under
from rp2f.data.names import reading, usable_name
from rp2f.data.reader import Reader
from rp2f.data.table import read_table
from rp2f.errors import InputError, counted, reported, some
from rp2f.options.data import DataOptions


@dataclass(frozen=True)
class Datasets:
    """A researcher's own. Their classes are dealt in the order of their labels."""

    train: Dataset[Any]
    test: Dataset[Any] | None


Photos = str | os.PathLike[str] | Mapping[Any, Any] | Dataset[Any] | Datasets
Files = Mapping[str, Sequence[Item]]


@dataclass(frozen=True)
class Listing:
    """Each label's photos, unopened. `test` lists those of a test folder, if there is one."""

    name: str
    train: Files
    test: Callable[[], Files] | None = None
    order: Sequence[str] = ()  # of the classes, if not by name


def listed(photos: Photos, options: DataOptions, known: Collection[str], reader: Reader) -> Listing:
    """`known` are names that are sure to be those of classes."""
    if isinstance(photos, Datasets):
        return _of_datasets(photos)
    if not isinstance(photos, str | os.PathLike):
        return Listing("the input", _from_python(photos))
    if (root := Path(photos).expanduser()).is_file():
        return Listing(str(root), table_files(root, options.columns, known, reader))
    layout = Layout(root) if options.layout == "classes" else Layout.of(root, known)
    if layout.train is None:
        raise InputError(f"{root} has no train/ folder.")
    if layout.unused:
        reader.note(f"Not using {some([str(folder) for folder in layout.unused])}.")
    train = reader.list_classes(layout.train)
    if not (test := layout.test):
        return Listing(str(root), train)
    trained = {*map(reading, [*train, *known])}
    if missing := [repr(name) for name in class_folders(test) if reading(name) not in trained]:
        raise InputError(f"{layout.train} lacks classes that {test} has: {some(missing)}.")
    return Listing(str(root), train, lambda: reader.list_classes(test))


def table_files(
    file: Path, columns: Sequence[str], known: Collection[str], reader: Reader
) -> dict[str, list[str]]:
    files, unlabelled = read_table(file, columns, set(known))
    if unlabelled:
        reader.note(f"Left out {counted(unlabelled, 'row')} without a label in {file}.")
    return files


def _of_datasets(given: Datasets) -> Listing:
    with reported("data.train cannot be read"):
        train = _from_python(given.train)

    def test() -> Files:
        with reported("data.test cannot be read"):
            files = _from_python(given.test)
        if missing := [repr(name) for name in files if name not in train]:
            raise InputError(f"data.train lacks classes that data.test has: {some(missing)}.")
        return files

    numbers = sorted(filter(str.isdecimal, train), key=int)
    order = [*map(_name, map(str, _classes_of(given.train, 0))), *numbers]
    return Listing("data.train", train, None if given.test is None else test, order)


def _from_python(photos: Any) -> dict[str, list[Item]]:
    files: dict[str, list[Item]] = {}
    if isinstance(photos, Mapping):
        for label, images in photos.items():
            own = files.setdefault(name := _name(label), [])
            for number, image in enumerate(each_image(images), start=1):
                own += _items(image, f"image {number} of {name!r}")
    elif isinstance(photos, Dataset):
        for label, item in _examples(photos):
            files.setdefault(label, []).append(item)
    else:
        raise InputError(
            "Photos are a folder, a CSV file, a mapping from names to images or a torch Dataset, "
            f"not {type(photos).__name__}."
        )
    if not files:
        raise InputError("The input holds no photos.")
    return files


def _items(image: Given | InMemory, name: str) -> Iterable[Item]:
    if isinstance(image, InMemory):
        return [image]
    if not isinstance(image, str | os.PathLike):
        return [InMemory(name, lambda: image)]
    return files_under(path) if (path := Path(image).expanduser()).is_dir() else [str(path)]


def _examples(dataset: Any) -> Iterator[tuple[str, Item]]:
    """A number is looked up in `classes`, as torchvision's data sets have them."""
    lock, streams = Lock(), isinstance(dataset, IterableDataset)

    def example(index: int) -> Any:
        with lock:  # images are read in threads, which a Dataset need not expect
            return dataset[index]

    def item(index: int, image: Given) -> Item:
        held = [image] if streams else []
        return InMemory(f"item {index}", lambda: (held or example(index))[0])

    for index, pair in enumerate(dataset if streams else map(example, range(len(dataset)))):
        if not (isinstance(pair, tuple | list) and len(pair) >= 2):
            raise InputError(f"Item {index} of the Dataset is no pair of an image and a label.")
        yield _name(pair[1], _classes_of(dataset, index)), item(index, pair[0])


def _classes_of(dataset: Any, index: int) -> Sequence[Any]:
    if isinstance(dataset, Subset):
        return _classes_of(dataset.dataset, dataset.indices[index])
    if isinstance(dataset, ConcatDataset):
        part = bisect(dataset.cumulative_sizes, index)
        return _classes_of(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return getattr(dataset, "classes", ())


def _name(label: Any, classes: Sequence[Any] = ()) -> str:
    if not isinstance(label, str):
        try:
            number = operator.index(label)
        except TypeError:
            raise InputError(f"A label is a name or a whole number, unlike {label!r}.") from None
        label = str(classes[number] if 0 <= number < len(classes) else number)
    return usable_name(label)
