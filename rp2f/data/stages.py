"""Scenarios whose lessons share their classes, so that the model has a single task."""

from dataclasses import replace

import torch
from torch import Tensor

from rp2f.data.batches import Lesson
from rp2f.data.catalogue import Catalogue
from rp2f.data.images import ImageSet
from rp2f.data.ledger import Ledger, positions
from rp2f.data.module import Process, TaskData
from rp2f.data.origin import Origin
from rp2f.data.photos import Photos
from rp2f.data.tasks import MAX_TASKS, Division
from rp2f.errors import InputError, require_range
from rp2f.options.data import DataOptions


class Staged(TaskData):
    """Classes are numbered as they first come, so those seen so far are always the first ones."""

    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        super().__init__(options, photos)
        if options.first_task:
            raise InputError(f"data.first_task has no meaning for {options.scenario}.")
        self.division = Division(1, None)
        self.parts: list[Tensor] = []  # each lesson's positions among the training images
        self.reached = 0  # how many of them have been taught

    def divide(self) -> list[Tensor]:
        raise NotImplementedError

    def lesson_of(self, held_out: Tensor) -> Tensor:
        """With which lesson the photos with these keys come."""
        return torch.full_like(held_out, self.lessons - 1)

    def read_for_training(
        self, known: Catalogue | None = None, resumed: Origin | None = None
    ) -> None:
        super().read_for_training()
        self.parts = self.divide()
        require_range(f"The number of {self.noun}s", self.lessons, at_most=MAX_TASKS)
        each = (self.train.labels[part].unique().tolist() for part in self.parts)
        first = {label: n for n, labels in reversed([*enumerate(each)]) for label in labels}
        order = sorted(first, key=lambda label: (first[label], label))
        classes = [self.train.classes[label] for label in order]
        self._first = torch.tensor([first[label] for label in order])  # each class's lesson
        self.catalogue = self.catalogue.with_tasks([classes])
        self.train, self.scored = self.train.select(classes), self.scored.select(classes)

    @property
    def lessons(self) -> int:
        return len(self.parts)

    def known_after(self, lessons: int) -> list[list[str]]:
        return [self.tasks[0][: int((self._first < lessons).sum())]]

    def ledger_of(self, tasks: range) -> Ledger:
        ledger = self.catalogue.ledger
        taught = positions(ledger.keys, self.training_images(tasks).keys) >= 0
        lesson = self.lesson_of(ledger.keys).maximum(self._first[ledger.labels])
        held_out = ~ledger.learnt & (lesson >= tasks.start) & (lesson < tasks.stop)
        return ledger.take(taught | held_out)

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
