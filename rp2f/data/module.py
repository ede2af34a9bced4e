"""The LightningDataModule, which reads a run's images and splits them into tasks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import torch
from lightning import LightningDataModule

from rp2f.config.options import DataOptions
from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Batch, Lesson, batch_sizes
from rp2f.data.review import Review
from rp2f.data.source import DataSource, FixedSplit, require_images
from rp2f.data.transforms import augmentation_of
from rp2f.data.unrelated import DOWNLOADS, read_unrelated, require_separate
from rp2f.errors import InputError, first_few
from rp2f.images.csv_paths import ImagesGone
from rp2f.images.labelled_files import LabelledFiles, Photos, list_for_training
from rp2f.images.preprocessing import Preprocessing
from rp2f.index.at_hand import Selection
from rp2f.index.classes import ClassRegistry
from rp2f.index.digests import FILE, PIXELS, DigestSet, fingerprint
from rp2f.index.image_index import ImageIndex
from rp2f.index.image_set import ImageSet
from rp2f.index.new_images import GuessTest, all_as_new, read_update
from rp2f.index.reader import ImageReader
from rp2f.index.tasks import MAX_TASKS, TaskSplit
from rp2f.results.record import SCORED, TRAINED


@dataclass(frozen=True)
class Process:
    """This process's device, and its rank among the run's processes."""

    device: torch.device
    rank: int = 0
    processes: int = 1


class TaskDataModule(LightningDataModule):
    """The images, and their split into tasks with disjoint classes."""

    noun = "task"  # what messages call one lesson
    domains: list[str] | None = None
    images_streamed: int | None = None  # in a stream, how many images have been taught
    score_is_due = True  # whether the lesson that was taught last is followed by a score

    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        """`photos` that a Python program holds take the place of `options.root`."""
        super().__init__()
        self.photos = photos
        self.options = options
        self.task_split = TaskSplit(options)
        self.root = Path(options.root).expanduser()
        self.unrelated: ImageSet | None = None
        self.reader = ImageReader(skip_broken=options.skip_broken)
        self.generator = torch.Generator()
        self.train = ImageSet.empty([])
        self.scored = ImageSet.empty([])
        self.new_images = all_as_new(self.train, self.scored)
        self.registry = ClassRegistry()  # as the model will have it at the end of the run
        self.sources: list[DataSource] = []
        self.lacking = torch.empty(0, dtype=torch.long)  # digests of test images of unknown classes
        self._counts: dict[str, int] = {}
        self.review: Review | None = None
        self.fingerprints: dict[str, str] = {}
        self.lesson: Lesson | None = None  # what `train_dataloader` serves
        self.columns: list[int] = []  # the task of each column that `test_dataloader` serves

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return self.registry.tasks

    @property
    def scored_tasks(self) -> list[list[str]]:
        """The classes of each column of the accuracy matrices."""
        return self.tasks

    @property
    def lessons(self) -> int:
        return len(self.tasks)

    @property
    def most_tasks(self) -> int:
        """An upper bound on the number of tasks, known before the images are read."""
        return MAX_TASKS if self.options.scenario == "domains" else self.task_split.count

    @cached_property
    def augmentation(self) -> Augmentation:
        return augmentation_of(self.options, self.train.size)

    def known_after(self, lessons: int) -> list[list[str]]:
        """Return the tasks that the model has after this many lessons."""
        return self.tasks[:lessons]

    def index_of(self, tasks: range) -> ImageIndex:
        """Return the index rows that these tasks add to the model, held-out images included."""
        first, stop = (sum(map(len, self.tasks[:end])) for end in (tasks.start, tasks.stop))
        index = self.registry.index
        reviewed = torch.isin(index.keys, self.reviewed(tasks).keys)
        return index.take(((index.labels >= first) & (index.labels < stop)) | reviewed)

    def scored_columns(self, tasks: int) -> list[int]:
        """Return the task of each column that is scored, for a model with this many tasks."""
        return [*range(tasks)]

    def scored_set(self, task: int) -> ImageSet:
        return self.scored.select(self.tasks[task])

    @property
    def data_exists(self) -> bool:
        """Whether the data exists. A public data set's root may exist and hold only other sets."""
        return self.root.exists() and (not self.options.is_public or (self.root / "train").exists())

    @property
    def preprocessing(self) -> Preprocessing:
        return self.reader.preprocessing

    def use_preprocessing(self, usual: Preprocessing) -> None:
        """Prepare images in the given way, except where this module's options say otherwise."""
        options = self.options
        size = (options.image_size,) * 2 if options.image_size else usual.size
        mean, std = tuple(options.mean or usual.mean), tuple(options.std or usual.std)
        given = replace(usual, size=size, crop=options.crop or usual.crop, mean=mean, std=std)
        self.reader.preprocessing = replace(given, bits=usual.bits or options.bit_depth)

    def read_for_training(
        self,
        known: ClassRegistry | None = None,
        resumed: DataSource | None = None,
        are_guesses: GuessTest | None = None,
        relabel: bool = False,
    ) -> None:
        """Read what a model that has the `known` classes is to learn, as `read_update` describes.

        A run that continues splits its images as it did when it read them from `resumed`.
        """
        options, reader = self.options, self.reader
        known = replace(known or ClassRegistry(), case_sensitive=options.case_sensitive)
        columns = options.columns[0], options.columns[1]
        source = DataSource(options.dataset, str(self.root), columns, images=options.images)
        if resumed and resumed.unrecorded:
            source = replace(resumed, root=str(self.root))
        if split := source.fixed_split(self._list_files, reader, options.holdout):
            source, (whole, scored) = split.source, self._add_fixed_split(split, known, relabel)
        else:
            labelled = self._list_files(known.names)
            new, self.registry = read_update(labelled, known, reader, options, are_guesses, relabel)
            scored = new.scorable_images(self.registry.index, validation=bool(options.validation))
            self.new_images = new
        images, index = self.new_images.images, self.registry.index
        taught = images.take(torch.isin(images.keys, index.keys[index.trainable]))
        self.sources = [source] if self.photos is None else []
        self.train = taught.select([*chain(*self.tasks[len(known.tasks) :])])
        self.scored, self._counts = scored.select(self.registry.classes), self.train.counts()
        self.fingerprints = {
            TRAINED: self.fingerprint(whole if split else taught),
            SCORED: self.fingerprint(scored),
        }

    def add_review(self, selection: Selection, before: ClassRegistry, task: int) -> None:
        """Let the selected images of the tasks before `task` join its lesson, or form one."""
        review = Review.of(selection, self.new_images, before, self.registry, task, self.reader)
        if not len(review.images):
            return
        self.review, index = review, self.registry.index
        self.fingerprints[TRAINED] += f", and {self.fingerprint(review.trainable)} of known classes"
        held = index.keys[index.scorable(bool(self.options.validation))]
        held = held[~torch.isin(held, self.scored.keys)]
        more = review.images.take(torch.isin(review.images.keys, held))
        self.scored = ImageSet.joined([self.scored, more]).select(self.registry.classes)

    def reviewed(self, tasks: range) -> ImageSet:
        """Return the images of known classes that this lesson has, held-out ones included."""
        review = self._review_in(tasks)
        return review.images if review else ImageSet.empty([])

    def read_for_testing(self, sources: Sequence[DataSource]) -> None:
        """Add the test images that are still at their sources.

        Those paths come from a checkpoint, so nothing is downloaded into them.
        """
        reader, found = self.reader, [self.scored]
        allowed, reader.may_download = reader.may_download, False
        reader.seen = reader.seen or DigestSet([self.registry.index.seen])
        for source in sources:
            try:
                images, lacking = source.test_images(self.registry, reader, self.options.holdout)
                self.lacking = torch.cat([self.lacking, lacking]).unique()
                earlier = torch.cat([each.keys for each in found])
                found.append(images.take(~torch.isin(images.keys, earlier)))
            except ImagesGone as error:
                reader.gone += error.count
            except (InputError, OSError) as error:
                reader.note(f"No test images from {source.root or 'an earlier run'}: {error}")
        reader.may_download, reader.seen = allowed, DigestSet()
        self.scored = ImageSet.joined(found).select(self.registry.classes)

    def fingerprint(self, images: ImageSet) -> str:
        """Identify images by their files, or by pixels for a public set, whose format varies."""
        digests = images.digests[:, PIXELS if self.options.is_public else FILE]
        return fingerprint(digests, images.labels, images.classes)

    def unscored_class_notes(self, but: Collection[str] = ()) -> list[str]:
        """Return a note if some classes have no image to be scored on."""
        counts = self.scored.counts()
        missing = [repr(n) for n in self.registry.classes if not counts.get(n) and n not in but]
        note = f"Not measured, for lack of test or held-out photos: {first_few(missing)}."
        return [note] if missing else []

    def read_unrelated(self) -> None:
        """Read `data.unrelated`. Call this after reading the tasks' images, which set the size."""
        assert self.options.unrelated
        downloads = self.root if self.options.is_public else DOWNLOADS
        try:
            if self.options.dataset != "digits":
                require_separate(self.options.unrelated, self.root, self.train.classes)
            self.unrelated = read_unrelated(self.options.unrelated, downloads, self.reader)
        except InputError as error:
            raise InputError(f"data.unrelated: {error}") from error

    def training_images(self, tasks: range) -> ImageSet:
        own = self.train.select([name for task in tasks for name in self.tasks[task]])
        review = self._review_in(tasks)
        return ImageSet.joined([own, review.trainable]) if review else own

    def class_counts(self, tasks: range) -> list[int]:
        own = [self._counts.get(name, 0) for task in tasks for name in self.tasks[task]]
        review = self._review_in(tasks)
        return [*own, *review.trainable.counts().values()] if review else own

    def image_count(self, tasks: range) -> int:
        return sum(self.class_counts(tasks))

    def teach(self, tasks: range, process: Process, untaught: int = 0) -> Lesson:
        """Make these tasks' training images the ones that `train_dataloader` serves.

        `untaught` earlier tasks were added without training, so the method does not count them.
        """
        taught, review = self.training_images(tasks), self._review_in(tasks)
        self.lesson = Lesson(
            tasks=range(tasks.start - untaught, tasks.stop - untaught),
            images=taught.images.to(process.device) if taught.fits_in_memory else taught,
            labels=taught.labels.to(process.device),
            batch_size=self.options.batch_size,
            augmentation=self.augmentation,
            normalise=Normalisation(self.preprocessing, process.device),
            generator=self.generator,
            rank=process.rank,
            processes=process.processes,
            unrelated=self.unrelated,
            task_count=self.lessons - untaught,
            untaught=untaught,
            repeated=review.repeated if review else 0,
        )
        return self.lesson

    def train_dataloader(self) -> Lesson:
        assert self.lesson is not None
        return self.lesson

    def test_dataloader(self) -> Iterator[tuple[int, Batch]]:
        """Yield each column of the accuracy matrices with its batches, for the attached Trainer."""
        trainer = self.trainer
        assert trainer
        process = Process(trainer.strategy.root_device, trainer.global_rank, trainer.world_size)
        for column in range(len(self.columns)):
            yield from ((column, batch) for batch in self.scored_batches(column, process))

    def scored_batches(self, task: int, process: Process) -> Iterator[Batch]:
        """Yield this process's share of a task's test or validation images, with local labels.

        They come in a fixed shuffled order, because scoring with batch statistics is meaningless
        on batches of a single class.
        """
        scored = self.scored_set(task)
        order = torch.randperm(len(scored), generator=torch.Generator().manual_seed(0))
        share = order[process.rank :: process.processes]
        normalise = Normalisation(self.preprocessing, process.device)
        for chosen in share.split(batch_sizes(len(share), self.options.eval_batch_size)):
            pixels, chosen = scored.remaining(chosen)
            if len(chosen):
                images = normalise(pixels.to(process.device))
                yield Batch(images, scored.labels[chosen].to(process.device), chosen)

    def _review_in(self, tasks: range) -> Review | None:
        return self.review if self.review and self.review.task == tasks.start else None

    def _list_files(self, known: Sequence[str]) -> LabelledFiles:
        classes = [*known, *chain(*self.task_split.listed)]
        photos = self.root if self.photos is None else self.photos
        return list_for_training(photos, self.options, classes, self.reader.warn)

    def _add_fixed_split(
        self, split: FixedSplit, known: ClassRegistry, relabel: bool
    ) -> tuple[ImageSet, ImageSet]:
        """Add a fixed split's classes to the registry. Return its taught and its scored images."""
        if again := [
            repr(name) for name in split.train.classes if known.own_spelling(name) in known
        ]:
            name = self.options.dataset
            raise InputError(f"The model already knows {first_few(again)}, which {name} has.")
        tasks, held = self.task_split.of(split.train.classes, known), ImageSet.empty([])
        require_images(taught := split.train.select([*chain(*tasks)]), self.root, "training")
        if share := self.options.validation:
            taught, held = taught.split_by_position(share)
        self.reader.seen = DigestSet([known.index.seen, taught.digests])
        scored = self.reader.unseen(held) if share else split.test()
        self.reader.seen, self.new_images = DigestSet(), all_as_new(taught, held)
        self.registry = self.new_images.added_to(known, tasks, relabel)
        return taught, scored.select(taught.classes)
