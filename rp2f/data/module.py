"""The LightningDataModule."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from lightning import LightningDataModule

from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Batch, Lesson, batch_sizes
from rp2f.data.images import ImageSet
from rp2f.data.sources import READERS, DatasetName
from rp2f.data.tasks import split_classes
from rp2f.errors import InputError, require_range


@dataclass(frozen=True)
class Place:
    """Where this process computes, and which of how many processes it is."""

    device: torch.device
    rank: int = 0
    processes: int = 1


class TaskData(LightningDataModule):
    """The images, and their split into tasks with disjoint classes."""

    def __init__(
        self,
        dataset: DatasetName,
        root: str = "data",
        tasks: int = 10,
        class_order_seed: int | None = None,
        validation: float = 0.0,
        batch_size: int = 32,
        eval_batch_size: int = 128,
        crop_padding: int = 4,
        flip: bool = True,
        mean: tuple[float, float, float] = (0.0, 0.0, 0.0),
        std: tuple[float, float, float] = (1.0, 1.0, 1.0),
    ) -> None:
        """
        Args:
            dataset: Which data set to read. A protocol file sets it.
            root: The folder that holds the data set, or into which it is downloaded.
            tasks: How many tasks the classes are dealt into.
            class_order_seed: Shuffles the classes before that. Null keeps their label order.
            validation: The share of each class's training images to hold out. Above 0, the run is
                scored on them and never reads the test images.
            batch_size: Images in a training step, over all devices together.
            eval_batch_size: Images that are scored at once.
            crop_padding: Pixels of padding before a random crop. 0 turns cropping off.
            flip: Whether training images are mirrored at random.
            mean: Subtracted from each channel, on a scale of 0 to 1.
            std: Divides each channel after that.
        """
        super().__init__()
        require_range("data.tasks", tasks, at_least=1)
        require_range("data.class_order_seed", class_order_seed or 0, at_least=0, below=2**32)
        require_range("data.validation", validation, at_least=0, below=1)
        require_range("data.batch_size", batch_size, at_least=2)
        require_range("data.eval_batch_size", eval_batch_size, at_least=1)
        require_range("data.crop_padding", crop_padding, at_least=0, at_most=256)
        for centre, spread in zip(mean, std, strict=True):
            require_range("data.mean", centre, at_least=0, at_most=1)
            require_range("data.std", spread, above=0)
        self.dataset = dataset
        self.root = Path(root).expanduser()
        self.task_count = tasks
        self.class_order_seed = class_order_seed
        self.validation = validation
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self.augmentation = Augmentation(crop_padding, flip)
        self.mean, self.std = mean, std
        self.generator = torch.Generator()
        self.train_sets: list[ImageSet] = []
        self.scored_sets: list[ImageSet] = []
        self.lesson: Lesson | None = None

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return [task.classes for task in self.scored_sets]

    @property
    def image_size(self) -> list[int]:
        return list(self.scored_sets[0].images.shape[1:3])

    def read_for_training(self) -> None:
        train = READERS[self.dataset](self.root, "train")
        tasks = split_classes(train.classes, self.task_count, self.class_order_seed)
        if self.validation:
            train, scored = train.split(self.validation)
        else:
            scored = READERS[self.dataset](self.root, "test")
        self._require_matching(train, scored)
        self.train_sets = [train.select(classes) for classes in tasks]
        self.scored_sets = [scored.select(classes) for classes in tasks]

    def read_for_testing(self, tasks: list[list[str]]) -> None:
        """Read only the test images of the given classes. A task may turn out to have none."""
        test = READERS[self.dataset](self.root, "test")
        self.scored_sets = [test.select(classes) for classes in tasks]

    def image_count(self, tasks: range) -> int:
        return sum(len(self.train_sets[task]) for task in tasks)

    def teach(self, tasks: range, place: Place) -> Lesson:
        """Make these tasks' training images the ones that `train_dataloader` serves."""
        labels, first = [], 0
        for task in tasks:
            labels.append(self.train_sets[task].labels + first)
            first += len(self.train_sets[task].classes)
        self.lesson = Lesson(
            tasks=tasks,
            images=torch.cat([self.train_sets[task].images for task in tasks]).to(place.device),
            labels=torch.cat(labels).to(place.device),
            batch_size=self.batch_size,
            augmentation=self.augmentation,
            normalise=Normalisation(self.mean, self.std, place.device),
            generator=self.generator,
            rank=place.rank,
            processes=place.processes,
        )
        return self.lesson

    def train_dataloader(self) -> Lesson:
        assert self.lesson is not None
        return self.lesson

    def scored_batches(self, task: int, place: Place) -> Iterator[Batch]:
        """This process's share of a task's test or validation images, with task-local labels.

        They come in a fixed shuffled order, because scoring with batch statistics is meaningless
        on batches of a single class.
        """
        scored = self.scored_sets[task]
        order = torch.randperm(len(scored), generator=torch.Generator().manual_seed(0))
        share = order[place.rank :: place.processes]
        normalise = Normalisation(self.mean, self.std, place.device)
        for chosen in share.split(batch_sizes(len(share), self.eval_batch_size)):
            if len(chosen):
                images = normalise(scored.images[chosen].to(place.device))
                yield Batch(images, scored.labels[chosen].to(place.device))

    def _require_matching(self, train: ImageSet, scored: ImageSet) -> None:
        counts = scored.counts()
        for name in train.classes:
            if not counts.get(name):
                lacks = "a second image to hold out" if self.validation else "test images"
                raise InputError(f"Class {name!r} in {self.root} lacks {lacks}.")
        for name in sorted(set(scored.classes) - set(train.classes)):
            raise InputError(f"Class {name!r} in {self.root} lacks training images.")
        if train.images.shape[1:] != scored.images.shape[1:]:
            raise InputError(f"The training and test images in {self.root} differ in size.")
