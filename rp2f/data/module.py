"""The LightningDataModule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import torch
from lightning import LightningDataModule

from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Batch, Lesson, batch_sizes
from rp2f.data.digests import FILE, PIXELS, Seen, fingerprint
from rp2f.data.images import ImageSet
from rp2f.data.layout import Layout
from rp2f.data.origin import Origin, images_to_score, seen_by
from rp2f.data.reader import Reader
from rp2f.data.sources import DatasetName
from rp2f.data.sources.folders import training_classes
from rp2f.data.sources.unrelated import DOWNLOADS, read_unrelated, require_apart
from rp2f.data.splits import folder_split, public_split, require_images
from rp2f.data.tasks import Division
from rp2f.errors import InputError, require_range
from rp2f.networks.backbone import MAX_SIDE, Preprocessing
from rp2f.results.inputs import SCORED, TRAINED


@dataclass(frozen=True)
class Place:
    """Where this process computes, and which of how many processes it is."""

    device: torch.device
    rank: int = 0
    processes: int = 1


def mirrors(dataset: str, flip: bool | None) -> bool:
    """Mirroring would merge a user's left and right arrows, and harm text."""
    return dataset != "folders" if flip is None else flip


class TaskData(LightningDataModule):
    """The images, and their split into tasks with disjoint classes."""

    def __init__(
        self,
        dataset: DatasetName,
        root: str = "data",
        tasks: int | list[list[str | int]] = 10,
        class_order_seed: int | None = None,
        validation: float = 0.0,
        holdout: float = 0.2,
        skip_broken: bool = False,
        batch_size: int = 32,
        eval_batch_size: int = 128,
        crop_padding: int = 4,
        flip: bool | None = None,
        image_size: int | None = None,
        mean: tuple[float, float, float] | None = None,
        std: tuple[float, float, float] | None = None,
        unrelated: str | None = None,
        layout: Literal["auto", "classes"] = "auto",
        bit_depth: Literal[8, 10, 12, 14, 16] | None = None,
    ) -> None:
        """
        Args:
            dataset: Which data set to read. A protocol file sets it.
            root: The folder that holds the data set, or into which it is downloaded.
            tasks: How many tasks the classes are dealt into, or each task's class names.
            class_order_seed: Shuffles the classes before dealing. Null keeps their label order.
            validation: The share of each class's training images to hold out. Above 0, the run is
                scored on them and never reads the test images.
            holdout: The share of the images that become test images, in folders without any.
            skip_broken: Leave out images that cannot be read, instead of refusing to start.
            batch_size: Images in a training step, over all devices together.
            eval_batch_size: Images that are scored at once.
            crop_padding: Pixels of padding before a random crop. 0 turns cropping off.
            flip: Whether training images are mirrored at random. Null mirrors a public data set,
                and not your own folders.
            image_size: The side of the square that images are scaled to. Null is a pretrained
                backbone's own size, or else the size of the first image.
            mean: Subtracted from each channel, on a scale of 0 to 1. Null is the backbone's own.
            std: Divides each channel after that. Null is the backbone's own.
            unrelated: Images of no task's classes, which only MUC reads: a folder, `svhn` to
                download those, or `photos` for patches of two bundled photographs.
            layout: `classes` takes every folder in `root` for a class, whatever it looks like.
            bit_depth: How many bits of 16-bit files are in use. Null asks the training images.
        """
        super().__init__()
        self.division = Division(tasks, class_order_seed)
        require_range("data.validation", validation, at_least=0, below=1)
        require_range("data.holdout", holdout, at_least=0, below=1)
        require_range("data.batch_size", batch_size, at_least=2)
        require_range("data.eval_batch_size", eval_batch_size, at_least=1)
        require_range("data.crop_padding", crop_padding, at_least=0, at_most=256)
        if image_size is not None:
            require_range("data.image_size", image_size, at_least=4, at_most=MAX_SIDE)
        for centre in mean or ():
            require_range("data.mean", centre, at_least=0, at_most=1)
        for spread in std or ():
            require_range("data.std", spread, above=0)
        self.dataset = dataset
        self.root = Path(root).expanduser()
        self.validation = validation
        self.holdout = holdout
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self.augmentation = Augmentation(crop_padding, mirrors(dataset, flip))
        self.image_size, self.mean, self.std = image_size, mean, std
        self.bit_depth: int | None = bit_depth
        self.flat = layout == "classes"
        self.unrelated_source = unrelated
        self.unrelated: ImageSet | None = None
        self.reader = Reader(skip_broken=skip_broken)
        self.generator = torch.Generator()
        self.train = ImageSet.empty([])
        self.scored_sets: list[ImageSet] = []
        self.origins: list[Origin] = []
        self.fingerprints: dict[str, str] = {}
        self.lesson: Lesson | None = None

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return [task.classes for task in self.scored_sets]

    @property
    def is_there(self) -> bool:
        """Whether `root` has anything of the data set. A public one's may hold other sets too."""
        return self.root.exists() and (self.dataset == "folders" or (self.root / "train").exists())

    @property
    def preprocessing(self) -> Preprocessing:
        return self.reader.preprocessing

    def prepare_like(self, usual: Preprocessing) -> None:
        """Prepare images in the given way, except where this module's options say otherwise."""
        size = (self.image_size,) * 2 if self.image_size else usual.size
        mean, std = tuple(self.mean or usual.mean), tuple(self.std or usual.std)
        bits = self.bit_depth or usual.bits
        self.reader.preprocessing = replace(usual, size=size, mean=mean, std=std, bits=bits)

    def read_for_training(
        self,
        known: Sequence[Sequence[str]] = (),
        origins: Sequence[Origin] = (),
        resumed: Origin | None = None,
    ) -> None:
        """Read the tasks under `root`. They follow a model's `known` tasks, from its `origins`.

        A run that continues splits its images as it did when they became `resumed`.
        """
        by_position = self.dataset != "folders" or bool(resumed and resumed.held_out is not None)
        if self.dataset == "folders":
            sure = [*(resumed.classes if resumed else ()), *chain(*self.division.listed)]
            layout = Layout(self.root) if self.flat else Layout.of(self.root, sure)
            tasks = self.division.of(training_classes(self.root, layout), known)
            options = (layout, [*chain(*tasks)], self.reader, self.holdout)
            split = folder_split(self.root, *options, by_position=by_position)
        else:
            split = public_split(self.dataset, self.root, self.reader)
            tasks = self.division.of(split.train.classes, known)
        classes = [*chain(*tasks)]
        require_images(taught := split.train.select(classes), self.root, "training")
        own = Origin(
            self.dataset, str(self.root), classes, taught.digests_by_class(), split.held_out
        )
        self.origins = [*origins, own]

        if share := self.validation:
            self.train, scored = (
                taught.split_by_position(share)
                if by_position
                else taught.split_by_content(share, 1)
            )
            self.reader.seen = seen_by(origins, self.train.digests)
            scored, self.scored_sets = self.reader.unseen(scored), [*map(ImageSet.empty, known)]
        else:
            self.reader.seen = seen_by(self.origins)
            self.train, scored = taught, split.test()
            self.read_for_testing(known, origins)
        self.scored_sets += [scored.select(task) for task in tasks]
        self.fingerprints = {
            TRAINED: self._fingerprint([self.train]),
            SCORED: self._fingerprint(self.scored_sets[len(known) :]),
        }
        self.reader.seen = Seen()

    def read_for_testing(self, tasks: Sequence[Sequence[str]], origins: Sequence[Origin]) -> None:
        """Read whichever of the tasks' test images are still where they were.

        A checkpoint names those places, so nothing is downloaded into them.
        """
        reader, found = self.reader, dict[str, ImageSet]()
        allowed, reader.may_download = reader.may_download, False
        reader.seen = seen_by(self.origins or origins)
        for origin in origins:
            broken = len(reader.broken)
            try:
                found |= dict.fromkeys(origin.classes, origin.test_images(reader))
            except (InputError, OSError) as error:
                del reader.broken[broken:]
                reader.note(f"No test images from {origin.root}: {error}")
        reader.may_download = allowed
        self.scored_sets = [found.get(task[0], ImageSet.empty([])).select(task) for task in tasks]

    def read_for_testing_in(
        self, root: Path, tasks: Sequence[Sequence[str]], origins: Sequence[Origin]
    ) -> None:
        """Read whichever of the tasks' classes a folder holds."""
        self.reader.seen = seen_by(origins)
        found = images_to_score(root, origins, self.reader)
        self.scored_sets = [found.select(task) for task in tasks]

    def scored_fingerprint(self) -> str:
        return self._fingerprint(self.scored_sets)

    def read_unrelated(self) -> None:
        """After the tasks' images, whose size they take."""
        assert self.unrelated_source
        downloads = DOWNLOADS if self.dataset == "folders" else self.root
        try:
            if self.dataset != "digits":
                require_apart(self.unrelated_source, self.root, self.train.classes)
            self.unrelated = read_unrelated(self.unrelated_source, downloads, self.reader)
        except InputError as error:
            raise InputError(f"data.unrelated: {error}") from error

    def training_images(self, tasks: range) -> ImageSet:
        return self.train.select(
            [name for task in tasks for name in self.scored_sets[task].classes]
        )

    def image_count(self, tasks: range) -> int:
        return len(self.training_images(tasks))

    def teach(self, tasks: range, place: Place) -> Lesson:
        """Make these tasks' training images the ones that `train_dataloader` serves."""
        taught = self.training_images(tasks)
        self.lesson = Lesson(
            tasks=tasks,
            images=taught.images.to(place.device) if taught.fits_in_memory else taught,
            labels=taught.labels.to(place.device),
            batch_size=self.batch_size,
            augmentation=self.augmentation,
            normalise=Normalisation(self.preprocessing, place.device),
            generator=self.generator,
            rank=place.rank,
            processes=place.processes,
            unrelated=self.unrelated,
            task_count=len(self.tasks),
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
        normalise = Normalisation(self.preprocessing, place.device)
        for chosen in share.split(batch_sizes(len(share), self.eval_batch_size)):
            pixels, chosen = scored.remaining(chosen)
            if len(chosen):
                images = normalise(pixels.to(place.device))
                yield Batch(images, scored.labels[chosen].to(place.device), chosen)

    def _fingerprint(self, sets: Sequence[ImageSet]) -> str:
        """A public data set comes as an archive or as files, so its pixels tell it apart."""
        classes = {name: own for each in sets for name, own in each.digests_by_class().items()}
        return fingerprint(classes, FILE if self.dataset == "folders" else PIXELS)
