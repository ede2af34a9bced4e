"""The LightningDataModule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import torch
from lightning import LightningDataModule

from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Batch, Lesson, batch_sizes
from rp2f.data.catalogue import Catalogue
from rp2f.data.digests import FILE, PIXELS, Seen, fingerprint
from rp2f.data.images import ImageSet
from rp2f.data.intake import GuessTest, Intake, take_in
from rp2f.data.ledger import Ledger, positions
from rp2f.data.origin import Origin, images_to_score
from rp2f.data.photos import Listing, Photos, listed
from rp2f.data.reader import Reader
from rp2f.data.sources.unrelated import DOWNLOADS, read_unrelated, require_apart
from rp2f.data.splits import Split, folder_split, public_split, require_images, whole_intake
from rp2f.data.table_paths import ImagesGone
from rp2f.data.tasks import Division
from rp2f.data.transforms import augmentation_of
from rp2f.errors import InputError, some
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

    noun = "task"  # what a lesson holds
    domains: list[str] | None = None

    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        """`photos` that a Python program holds take the place of `options.root`."""
        super().__init__()
        self.photos = photos
        self.options = options
        self.division = Division(options.tasks, options.class_order_seed, options.first_task)
        self.dataset, self.root = options.dataset, Path(options.root).expanduser()
        self.unrelated: ImageSet | None = None
        self.reader = Reader(skip_broken=options.skip_broken)
        self.generator = torch.Generator()
        self.train = ImageSet.empty([])
        self.scored = ImageSet.empty([])
        self.intake = whole_intake(self.train, self.scored)
        self.catalogue = Catalogue()  # the model's, once it has learnt all of this
        self.origins: list[Origin] = []
        self.are_guesses: GuessTest | None = None  # asks the model that `learn` starts from
        self.lacking = torch.empty(0, dtype=torch.long)  # as `Scorable` has it
        self._counts: dict[str, int] = {}
        self.fingerprints: dict[str, str] = {}
        self.lesson: Lesson | None = None

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return self.catalogue.tasks

    @property
    def scored_tasks(self) -> list[list[str]]:
        """The classes of each column of the accuracy matrices."""
        return self.tasks

    @property
    def lessons(self) -> int:
        return len(self.tasks)

    @cached_property
    def augmentation(self) -> Augmentation:
        return augmentation_of(self.options, self.train.size)

    def known_after(self, lessons: int) -> list[list[str]]:
        """The tasks that a model has by then."""
        return self.tasks[:lessons]

    def ledger_of(self, tasks: range) -> Ledger:
        """The photos that a model gets to know with these tasks, held-out ones included."""
        first, stop = (sum(map(len, self.tasks[:end])) for end in (tasks.start, tasks.stop))
        ledger = self.catalogue.ledger
        return ledger.take((ledger.labels >= first) & (ledger.labels < stop))

    def to_score(self, tasks: int) -> list[int]:
        """For a model that has this many, the task of each column that is scored."""
        return [*range(tasks)]

    def scored_set(self, task: int) -> ImageSet:
        return self.scored.select(self.tasks[task])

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
        given = replace(usual, size=size, crop=own.crop or usual.crop, mean=mean, std=std)
        self.reader.preprocessing = replace(given, bits=usual.bits or own.bit_depth)

    def read_for_training(
        self, known: Catalogue | None = None, resumed: Origin | None = None
    ) -> None:
        """Read what a model that has the `known` classes is to learn.

        A run that continues splits its images as it did when they became `resumed`.
        """
        known = replace(known or Catalogue(), case_sensitive=self.options.case_sensitive)
        own = Origin(self.dataset, None, self.options.columns, images=self.options.images)
        own = replace(resumed if resumed and resumed.unrecorded else own, root=str(self.root))
        if self.dataset != "folders":
            self._read_split(public_split(self.dataset, self.root, self.reader), known)
        elif own.unrecorded:
            listing = self._listing(own.unrecorded)
            listing = replace(listing, train={n: listing.train.get(n, []) for n in own.unrecorded})
            split = folder_split(self.root, listing, self.reader, self.options.holdout)
            self._read_split(split, known)
            own = replace(own, held_out=split.held_out)
        else:
            self._read_photos(known)
        self.origins = [own] if self.photos is None else []
        rows = positions(self.intake.images.keys, self.catalogue.ledger.keys)
        taught = self.intake.images.take((rows >= 0) & self.catalogue.ledger.learnt[rows])
        self.train = taught.select([*chain(*self.tasks[len(known.tasks) :])])
        self._counts = self.train.counts()

    def read_for_testing(self, origins: Sequence[Origin]) -> None:
        """Add whichever of the test images are still where they were.

        A checkpoint names those places, so nothing is downloaded into them.
        """
        reader, found = self.reader, [self.scored]
        allowed, reader.may_download = reader.may_download, False
        reader.seen = reader.seen or Seen([self.catalogue.ledger.seen])
        for origin in origins:
            try:
                images, lacking = origin.test_images(self.catalogue, reader, self.options.holdout)
                self.lacking = torch.cat(
                    [self.lacking, lacking[~torch.isin(lacking, self.lacking)]]
                )
                found.append(
                    images.take(~torch.isin(images.keys, torch.cat([s.keys for s in found])))
                )
            except ImagesGone as error:
                reader.gone += error.count
            except (InputError, OSError) as error:
                reader.note(f"No test images from {origin.root or 'an earlier run'}: {error}")
        reader.may_download, reader.seen = allowed, Seen()
        self.scored = ImageSet.joined(found).select(self.catalogue.classes)

    def read_for_testing_in(self, root: Photos, origins: Sequence[Origin]) -> None:
        """Read whichever of the classes a folder or a table holds, but for what is `seen`."""
        found = images_to_score(root, self.options, self.catalogue, origins, self.reader)
        self.scored, self.lacking = found

    def scored_fingerprint(self) -> str:
        return self._fingerprint(self.scored)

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
        return self.train.select([name for task in tasks for name in self.tasks[task]])

    def class_counts(self, tasks: range) -> list[int]:
        return [self._counts.get(name, 0) for task in tasks for name in self.tasks[task]]

    def image_count(self, tasks: range) -> int:
        return sum(self.class_counts(tasks))

    def teach(self, tasks: range, process: Process, untaught: int = 0) -> Lesson:
        """Make these tasks' training images the ones that `train_dataloader` serves.

        The method does not count the earlier tasks that came `untaught`, with no lesson.
        """
        taught = self.training_images(tasks)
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
        scored = self.scored_set(task)
        order = torch.randperm(len(scored), generator=torch.Generator().manual_seed(0))
        share = order[process.rank :: process.processes]
        normalise = Normalisation(self.preprocessing, process.device)
        for chosen in share.split(batch_sizes(len(share), self.options.eval_batch_size)):
            pixels, chosen = scored.remaining(chosen)
            if len(chosen):
                images = normalise(pixels.to(process.device))
                yield Batch(images, scored.labels[chosen].to(process.device), chosen)

    def _listing(self, known: Sequence[str]) -> Listing:
        sure = [*known, *chain(*self.division.listed)]
        photos = self.root if self.photos is None else self.photos
        return listed(photos, self.options, sure, self.reader)

    def _read_photos(self, known: Catalogue) -> None:
        listing, only = self._listing(known.names), [*chain(*self.division.listed)]
        intake = take_in(listing, known, self.reader, self.options, only, self.are_guesses)
        place = {name: index for index, name in reversed([*enumerate(listing.order)])}
        new = sorted(intake.new_classes(known), key=lambda name: place.get(name, len(place)))
        self._include(intake, known, self.division.of(new, known))
        ledger = self.catalogue.ledger
        rows = positions(intake.images.keys, ledger.keys)
        scorable = intake.scorable_images(ledger, validation=bool(self.options.validation))
        self._score_on(scorable, intake.images.take(ledger.learnt[rows]))

    def _read_split(self, split: Split, known: Catalogue) -> None:
        if again := [repr(name) for name in split.train.classes if known.spelt(name) in known]:
            raise InputError(f"The model already knows {some(again)}, which {self.dataset} has.")
        tasks = self.division.of(split.train.classes, known)
        require_images(taught := split.train.select([*chain(*tasks)]), self.root, "training")
        held = ImageSet.empty([])
        if share := self.options.validation:
            taught, held = taught.split_by_position(share)
        self.reader.seen = Seen([known.ledger.seen, taught.digests])
        scored = self.reader.unseen(held) if share else split.test()
        self.reader.seen = Seen()
        self._include(whole_intake(taught, held), known, tasks)
        self._score_on(scored.select(taught.classes), taught)

    def _include(self, intake: Intake, known: Catalogue, tasks: list[list[str]]) -> None:
        self.intake, self.catalogue = intake, intake.added_to(known, tasks)

    def _score_on(self, scored: ImageSet, taught: ImageSet) -> None:
        self.scored = scored.select(self.catalogue.classes)
        self.fingerprints = {TRAINED: self._fingerprint(taught), SCORED: self._fingerprint(scored)}

    def _fingerprint(self, images: ImageSet) -> str:
        """A public data set comes as an archive or as files, so its pixels tell it apart."""
        column = FILE if self.dataset == "folders" else PIXELS
        return fingerprint(images.digests_by_class(), column)
