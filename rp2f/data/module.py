"""The LightningDataModule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch
from lightning import LightningDataModule

from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Batch, Lesson, batch_sizes
from rp2f.data.digests import FILE, PIXELS, Seen, fingerprint
from rp2f.data.images import ImageSet
from rp2f.data.layout import Layout
from rp2f.data.origin import Origin, images_to_score, seen_by
from rp2f.data.reader import Reader
from rp2f.data.sources.folders import training_classes
from rp2f.data.sources.unrelated import DOWNLOADS, read_unrelated, require_apart
from rp2f.data.splits import folder_split, public_split, require_images
from rp2f.data.tasks import Division
from rp2f.errors import InputError
from rp2f.networks.backbone import Preprocessing
from rp2f.options.data import DataOptions
from rp2f.results.inputs import SCORED, TRAINED


@dataclass(frozen=True)
class Process:
    """Where this process computes, and which of how many processes it is."""

    device: torch.device
    rank: int = 0
    processes: int = 1


class TaskData(LightningDataModule):
    """The images, and their split into tasks with disjoint classes."""

    def __init__(self, options: DataOptions) -> None:
        super().__init__()
        self.options = options
        self.division = Division(options.tasks, options.class_order_seed)
        self.dataset, self.root = options.dataset, Path(options.root).expanduser()
        self.unrelated: ImageSet | None = None
        self.reader = Reader(skip_broken=options.skip_broken)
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
        own = self.options
        size = (own.image_size,) * 2 if own.image_size else usual.size
        mean, std = tuple(own.mean or usual.mean), tuple(own.std or usual.std)
        bits = usual.bits or own.bit_depth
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
            flat = self.options.layout == "classes"
            layout = Layout(self.root) if flat else Layout.of(self.root, sure)
            tasks = self.division.of(training_classes(self.root, layout), known)
            options = (layout, [*chain(*tasks)], self.reader, self.options.holdout)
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

        if share := self.options.validation:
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
                reader.note(f"No test images from {origin.root or 'an earlier run'}: {error}")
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
        assert self.options.unrelated
        downloads = DOWNLOADS if self.dataset == "folders" else self.root
        try:
            if self.dataset != "digits":
                require_apart(self.options.unrelated, self.root, self.train.classes)
            self.unrelated = read_unrelated(self.options.unrelated, downloads, self.reader)
        except InputError as error:
            raise InputError(f"data.unrelated: {error}") from error

    def training_images(self, tasks: range) -> ImageSet:
        return self.train.select(
            [name for task in tasks for name in self.scored_sets[task].classes]
        )

    def image_count(self, tasks: range) -> int:
        return len(self.training_images(tasks))

    def teach(self, tasks: range, process: Process) -> Lesson:
        """Make these tasks' training images the ones that `train_dataloader` serves."""
        taught = self.training_images(tasks)
        self.lesson = Lesson(
            tasks=tasks,
            images=taught.images.to(process.device) if taught.fits_in_memory else taught,
            labels=taught.labels.to(process.device),
            batch_size=self.options.batch_size,
            augmentation=Augmentation(self.options.crop_padding, self.options.mirrors),
            normalise=Normalisation(self.preprocessing, process.device),
            generator=self.generator,
            rank=process.rank,
            processes=process.processes,
            unrelated=self.unrelated,
            task_count=len(self.tasks),
        )
        return self.lesson

    def train_dataloader(self) -> Lesson:
        assert self.lesson is not None
        return self.lesson

    def scored_batches(self, task: int, process: Process) -> Iterator[Batch]:
        """This process's share of a task's test or validation images, with task-local labels.

        They come in a fixed shuffled order, because scoring with batch statistics is meaningless
        on batches of a single class.
        """
        scored = self.scored_sets[task]
        order = torch.randperm(len(scored), generator=torch.Generator().manual_seed(0))
        share = order[process.rank :: process.processes]
        normalise = Normalisation(self.preprocessing, process.device)
        for chosen in share.split(batch_sizes(len(share), self.options.eval_batch_size)):
            pixels, chosen = scored.remaining(chosen)
            if len(chosen):
                images = normalise(pixels.to(process.device))
                yield Batch(images, scored.labels[chosen].to(process.device), chosen)

    def _fingerprint(self, sets: Sequence[ImageSet]) -> str:
        """A public data set comes as an archive or as files, so its pixels tell it apart."""
        classes = {name: own for each in sets for name, own in each.digests_by_class().items()}
        return fingerprint(classes, FILE if self.dataset == "folders" else PIXELS)
