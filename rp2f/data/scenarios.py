"""Domains and streams, whose lessons share their classes, so that the model has a single task."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rp2f.config.options import DataOptions
from rp2f.config.settings import build_objects
from rp2f.data.batches import Lesson, batch_sizes
from rp2f.data.module import Process, TaskDataModule
from rp2f.data.source import DataSource
from rp2f.errors import InputError, as_input_error, first_few, require_range
from rp2f.images.folders import class_folders, subfolders
from rp2f.images.inputs import Files, ImageItem
from rp2f.images.labelled_files import Datasets, LabelledFiles, Photos, list_for_training
from rp2f.images.names import split_name
from rp2f.index.digests import FILE, fingerprint
from rp2f.index.image_index import ImageIndex, positions
from rp2f.index.image_set import ImageSet
from rp2f.index.tasks import MAX_TASKS, listed_tasks, ordered
from rp2f.results.record import DOMAINS

_DOMAIN_LAYOUT = (
    "data.scenario domains needs a --data.root of DOMAIN/CLASS or DOMAIN/train/CLASS folders"
)


class SharedClassesDataModule(TaskDataModule):
    """Lessons that share classes. Labels follow the order in which the classes first appear."""

    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        super().__init__(options, photos)
        if options.first_task:
            raise InputError(f"data.first_task has no meaning for {options.scenario}.")
        self.parts: list[Tensor] = []  # each lesson's positions among the training images
        self.reached = 0  # the number of lessons that have been taught

    def _divide(self) -> list[Tensor]:
        raise NotImplementedError

    def _lesson_of(self, keys: Tensor) -> Tensor:
        """Return the lesson with which each of these held-out images enters the index."""
        return torch.full_like(keys, self.lessons - 1)

    def read_for_training(self, *_: Any, **__: Any) -> None:
        super().read_for_training()
        self.parts = self._divide()
        require_range(f"The number of {self.noun}s", self.lessons, at_most=MAX_TASKS)
        first = torch.full((len(self.train.classes),), self.lessons)
        for number in reversed(range(self.lessons)):
            first[self.train.labels[self.parts[number]]] = number
        self._first_lesson, order = first.sort(stable=True)
        classes = [self.train.classes[label] for label in order.tolist()]
        self.registry = self.registry.with_tasks([classes])
        self.train, self.scored = self.train.select(classes), self.scored.select(classes)

    @property
    def lessons(self) -> int:
        return len(self.parts)

    def known_after(self, lessons: int) -> list[list[str]]:
        return [self.tasks[0][: int((self._first_lesson < lessons).sum())]]

    def index_of(self, tasks: range) -> ImageIndex:
        index = self.registry.index
        taught = torch.isin(index.keys, self.training_images(tasks).keys)
        lesson = self._lesson_of(index.keys).maximum(self._first_lesson[index.labels])
        held_out = ~index.learnt & (lesson >= tasks.start) & (lesson < tasks.stop)
        return index.take(taught | held_out)

    def scored_set(self, task: int) -> ImageSet:
        return self.scored.select(self.known_after(self.reached)[0])

    def training_images(self, tasks: range) -> ImageSet:
        return self.train.take(torch.cat(self.parts[tasks.start : tasks.stop]))

    def image_count(self, tasks: range) -> int:
        return sum(map(len, self.parts[tasks.start : tasks.stop]))

    def class_counts(self, tasks: range) -> list[int]:
        return [*filter(None, self.training_images(tasks).labels.bincount().tolist())]

    def teach(self, tasks: range, process: Process, untaught: int = 0) -> Lesson:
        self.reached = tasks.stop
        self.lesson = replace(super().teach(tasks, process), tasks=range(1), stages=tasks)
        return self.lesson


class DomainDataModule(SharedClassesDataModule):
    """Domain-incremental learning: the same classes in a folder for each camera or season."""

    noun = "domain"
    domains: list[str]

    @property
    def scored_tasks(self) -> list[list[str]]:
        return [self.tasks[0] for _ in self.domains]

    def scored_columns(self, tasks: int) -> list[int]:
        return [0] * self.reached

    def scored_set(self, task: int) -> ImageSet:
        images = super().scored_set(task)
        return images.take(self._lesson_of(images.keys) == task)

    def _divide(self) -> list[Tensor]:
        images = self.new_images.images
        self._domain = torch.tensor([self._domain_of_file[name] for name in images.names])
        self.sources = [DataSource("folders", str(folder)) for folder in self._folders]
        digests = images.digests[:, FILE]
        self.fingerprints[DOMAINS] = fingerprint(digests, self._domain, self.domains)
        taught = self._lesson_of(self.train.keys)
        parts = [(taught == number).nonzero().flatten() for number in range(len(self.domains))]
        if empty := [repr(n) for n, part in zip(self.domains, parts, strict=True) if not len(part)]:
            names = first_few(empty)
            raise InputError(f"{self.root} has no training images of its own for {names}.")
        return parts

    def _lesson_of(self, keys: Tensor) -> Tensor:
        return self._domain[positions(keys, self.new_images.images.keys)]

    def _list_files(self, known: Sequence[str]) -> LabelledFiles:
        folders = self._domain_folders()
        self.domains, self._folders = [*folders], [*folders.values()]
        self._domain_of_file: dict[str, int] = {}
        domains = [
            list_for_training(folder, self.options, (), self.reader.warn)
            for folder in self._folders
        ]
        tests = [domain.test for domain in domains if domain.test]
        if tests and (lacking := [domain.name for domain in domains if not domain.test]):
            raise InputError(f"Other domains have a test folder, but not {first_few(lacking)}.")
        if not set.intersection(*({*domain.train} for domain in domains)):
            raise InputError(f"{_DOMAIN_LAYOUT}. No class is in all of {first_few(self.domains)}.")
        train = self._pooled(domain.train for domain in domains)
        test = (lambda: self._pooled(list_test() for list_test in tests)) if tests else None
        return LabelledFiles(str(self.root), train, test)

    def _domain_folders(self) -> dict[str, Path]:
        """Return each domain's folder, in the order in which they are taught."""
        if self.photos is not None or not self.root.is_dir():
            raise InputError(f"{_DOMAIN_LAYOUT}, unlike {self.root}.")
        folders = class_folders(self.root)
        if len(folders) < 2 or any(split_name(n) or not subfolders(f) for n, f in folders.items()):
            raise InputError(f"{_DOMAIN_LAYOUT}, for two domains or more, unlike {self.root}.")
        names, order = [*folders], ordered(len(folders), self.options.class_order_seed)
        tasks = listed_tasks(self.options) or [[names[index]] for index in order]
        picked = {t[0]: folders[t[0]] for t in tasks if len(t) == 1 and t[0] in folders}
        if len(picked) < len(tasks):
            raise InputError(f"Each task in data.tasks needs its own domain of {first_few(names)}.")
        return picked

    def _pooled(self, domains: Iterable[Files]) -> Files:
        """Join the domains' files. Sorting makes a shared image's domain independent of order."""
        files: dict[str, list[ImageItem]] = {}
        for number, domain in enumerate(domains):
            for name, items in domain.items():
                files.setdefault(name, []).extend(items)
                self._domain_of_file |= dict.fromkeys(map(str, items), number)
        return {name: sorted(items, key=str) for name, items in files.items()}


class StreamDataModule(SharedClassesDataModule):
    """The Si-Blurry stream (Moon et al., ICCV 2023), cut into windows that ignore its stages."""

    images_streamed = 0

    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        super().__init__(options, photos)
        self.noun = "window" if options.window else "stage"

    def scored_columns(self, tasks: int) -> list[int]:
        return [0]

    def _divide(self) -> list[Tensor]:
        options = self.options
        if isinstance(options.tasks, list):
            raise InputError("data.tasks lists classes, but a stream draws its own stages.")
        stages = blurry_stages(self.train.labels.numpy(), options)
        if options.window is None:
            return [torch.from_numpy(stage) for stage in stages if len(stage)]
        if options.window < 2 * options.batch_size:
            raise InputError(f"data.window must hold two batches of {options.batch_size}.")
        stream = torch.from_numpy(np.concatenate(stages))
        windows: list[int] = []
        for size in batch_sizes(len(stream), options.batch_size):
            fits = windows and windows[-1] + size <= options.window
            windows.append(windows.pop() + size if fits else size)
        return [*stream.split(windows)]

    def teach(self, tasks: range, process: Process, untaught: int = 0) -> Lesson:
        streams = self.options.window is not None and len(tasks) == 1
        self.lesson = replace(super().teach(tasks, process), streams=streams)
        self.images_streamed, every = (
            sum(map(len, self.parts[: tasks.stop])),
            self.options.score_every,
        )
        before = self.images_streamed - len(self.parts[tasks.stop - 1])
        self.score_is_due = (
            tasks.stop == self.lessons or self.images_streamed // every > before // every
        )
        return self.lesson


def blurry_stages(labels: np.ndarray, options: DataOptions) -> list[np.ndarray]:
    """Return the positions of each stage's images, in the order in which they come."""
    random, count = np.random.RandomState(options.class_order_seed or 0), options.stages
    classes = random.permutation(labels.max() + 1)
    disjoint, blurry = np.split(classes, [round(options.disjoint * len(classes))])
    home = np.empty_like(classes)
    for group in (disjoint, blurry):
        places = np.arange(1, max(2, len(group)))
        cuts = random.choice(places, count - 1, replace=len(places) < count - 1)
        home[group] = np.searchsorted(np.sort(cuts), np.arange(len(group)), side="right")
    stage, loose = home[labels], np.flatnonzero(np.isin(labels, blurry))
    moved = random.permutation(loose)[: round(options.scattered * len(loose))]
    stage[moved] = (stage[moved] + random.randint(1, count, len(moved))) % count
    return [random.permutation(np.flatnonzero(stage == number)) for number in range(count)]


def data_module(options: DataOptions, photos: Photos | None) -> TaskDataModule:
    """Return the LightningDataModule that a run's options ask for."""
    if options.scenario == "domains" and options.is_public:
        raise InputError(f"{_DOMAIN_LAYOUT}, with --data.dataset folders.")
    if photos is None and options.train:
        photos = Datasets(_built(options, "train"), options.test and _built(options, "test"))
    kinds = {"classes": TaskDataModule, "domains": DomainDataModule, "blurry": StreamDataModule}
    return kinds[options.scenario](options, photos)


def _built(options: DataOptions, split: str) -> Dataset[Any]:
    with as_input_error(f"data.{split} cannot be built"):
        return build_objects(vars(options), **{split: Dataset})[split]
