"""A run: its model, its images and its folder, and how far it has come."""

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch.loggers import Logger

from rp2f.config.options import DataOptions
from rp2f.config.settings import result_settings
from rp2f.console import note
from rp2f.data.module import TaskDataModule
from rp2f.data.scenarios import data_module
from rp2f.data.source import distinct_sources
from rp2f.data.transforms import augmentation_of
from rp2f.data.unrelated import sample_checksum
from rp2f.errors import InputError, Stopped
from rp2f.index.at_hand import Selection
from rp2f.index.classes import ClassRegistry
from rp2f.model.building import build_method, initial_metadata
from rp2f.model.encoder_report import why_untrained
from rp2f.model.evaluator import Evaluator
from rp2f.model.model import Model
from rp2f.model.predictor import are_guesses
from rp2f.model.update_report import UpdateReport
from rp2f.model.updating import add_images
from rp2f.networks import replicas
from rp2f.networks.backbone import require_image_size
from rp2f.readouts.base import Readout
from rp2f.readouts.fitted import FittedReadout
from rp2f.results.record import TRAINED, Record
from rp2f.storage.checkpoint import write_checkpoint
from rp2f.storage.schema import LearntDataset, RunState
from rp2f.storage.stored_run import StoredRun
from rp2f.training.changes import changes_since
from rp2f.training.folder import RunFolder
from rp2f.training.inheritance import require_extensible, state_after
from rp2f.training.optimizers import build_optimizer_factory
from rp2f.training.progress import Progress
from rp2f.training.run_config import RunConfig
from rp2f.training.signals import Signals
from rp2f.training.trainers import Trainers, on_one_cpu

_NEEDS = {"blurry": "to be told where tasks end", "domains": "new classes in each task"}


class Run:
    """What the task loop and its callbacks share. They keep nothing of their own between epochs.

    Creating a run checks all that can be checked without the images, and writes nothing. Call
    `read_images` and `plan` next, and then `begin` or `resume`.
    """

    state: RunState
    progress: Progress

    def __init__(self, config: RunConfig, *, on_login_node: bool = False) -> None:
        """A cluster's login node lacks the devices that the run will have, so the CPU stands in."""
        self.config, self.settings = config, config.settings
        if config.parent:
            require_extensible(config.parent, self.settings, config.run_dir)
        self.method = build_method(self.settings)
        self.model = Model(initial_metadata(self.method, self.settings), self.method)
        self.before = deepcopy(self.model).load(config.parent.checkpoint) if config.parent else None
        options = DataOptions(**self.settings["data"])
        asked = options.image_size
        options.image_size = asked and self.method.extractor.nearest_size(asked)
        self.data = data_module(options, config.photos)
        if options.image_size != asked and not config.parent:
            self.data.reader.warn(
                f"Rounded data.image_size from {asked} to {options.image_size}, "
                "which the backbone's patches divide."
            )
        self.data.use_preprocessing(self.method.extractor.preprocessing)
        self.optimizer_factory = build_optimizer_factory(self.settings)
        trainer = self.settings["trainer"]
        several = (trainer["devices"], trainer.get("num_nodes", 1)) != (1, 1)
        trainer = on_one_cpu(trainer) if on_login_node else trainer
        self.trainers = Trainers(trainer, self.settings["bfloat16"])
        self.process = self.trainers.process
        self._require_fitting_method(several if on_login_node else self.process.processes > 1)
        self.leads = self.process.rank == 0  # only that process writes files and prints
        self.signals, self.loggers = Signals(self.process), list[Logger]()
        self.folder = RunFolder.of(config.run_dir, self.settings, self.method.name)
        self.evaluator: Evaluator | None = None  # it lasts while the encoder stays as it is
        self.update: UpdateReport | None = None  # what the images change in the model `before`

    @property
    def record(self) -> Record:
        return self.state.record

    @property
    def readouts(self) -> list[Readout]:
        return [each for each in self.model.readouts.values() if isinstance(each, Readout)]

    @property
    def known_tasks(self) -> int:
        """How many tasks need no lesson: the parent's, and a new one of a single class."""
        known = self.config.known_tasks
        return known + ([*map(len, self.data.tasks[known:])] == [1])

    def read_images(self, saved: StoredRun | None = None) -> None:
        """List and check the images. A `saved` run splits and reads them as it did."""
        data, parent, before = self.data, self.config.parent, self.before
        resumed = saved.sources[-1] if saved and saved.sources else None
        if not (parent and before):
            if saved:
                was = saved.checkpoint.model.preprocessing
                settled = replace(data.preprocessing, bits=was.bits, crop_mode=was.crop_mode)
                data.use_preprocessing(settled)
            data.read_for_training(self.model.registry, resumed)
            return
        if resumed and resumed.unrecorded in [source.unrecorded for source in parent.sources]:
            resumed = None  # it is the parent's
        data.use_preprocessing(before.metadata.preprocessing)
        guesses, earlier = partial(are_guesses, before), distinct_sources(parent.sources)
        data.read_for_training(before.registry, resumed, guesses, self.settings["relabel"])
        selection, least = self._selection(), self.model.metadata.least_images
        if least and not selection.shortfall(least):
            data.add_review(selection, before.registry, self.known_tasks)
        report = UpdateReport.of(data.new_images, before.registry, data.registry)
        trained, reason = self.encoder_training()
        self.update = replace(report, trained=trained, why_untrained=reason)
        data.sources = distinct_sources([*earlier, *data.sources])
        if not (data.options.validation or self._scores_kept_features(before)):
            with data.reader.expecting_seen():  # its own folder may hold old images too
                data.read_for_testing(data.sources if data.new_images.known else earlier)

    def read_if_still_there(self, saved: StoredRun | None = None) -> TaskDataModule | None:
        """Read a complete run's images for comparison, or return None if they have been deleted.

        A folder must exist if it is not the one that the `saved` run names.
        """
        data, was = self.data, saved.settings["data"] if saved else {}
        data.reader.may_download = False
        try:
            self.read_images(saved)
        except InputError:
            moved = not data.options.is_public and was.get("root", str(data.root)) != str(data.root)
            if moved or data.data_exists:
                raise
            note(f"The images are not in {data.root}, and so were not compared with the run's.")
            return None
        if saved and saved.state.record.unrelated:
            with suppress(*[InputError] * (was.get("unrelated") == data.options.unrelated)):
                data.read_unrelated()
        return data

    def plan(self, data: TaskDataModule) -> list[range]:
        """Return the tasks of each lesson that the run teaches, or refuse what cannot be taught."""
        method, size = self.method, data.preprocessing.size
        assert size
        require_image_size(method.extractor, size, self.model.metadata.pooling)
        plan = self._lessons(data)
        if plan and self.before and method.cannot_learn_more:
            raise InputError(f"{method.name} cannot learn more: {method.cannot_learn_more}.")
        augmentation_of(self.data.options, size)  # which refuses transforms that fail
        method.check(sum(map(len, data.tasks)), size)
        if plan and method.needs_unrelated and not data.unrelated:
            data.read_unrelated()
        for tasks in plan:
            if method.trains_extractor(tasks.start, data.class_counts(tasks)):
                self.trainers.check_batches(data, tasks)
        return plan

    def trains(self, tasks: range) -> bool:
        """Whether the lesson of these tasks changes the encoder."""
        return self.method.trains_extractor(tasks.start, self.data.class_counts(tasks))

    def encoder_training(self) -> tuple[int, str]:
        """Return how many images train the encoder in this run and, if none does, the reason."""
        trained = filter(self.trains, self._lessons(self.data))
        if count := len(
            {key for t in trained for key in self.data.training_images(t).keys.tolist()}
        ):
            return count, ""
        return 0, why_untrained(self.model.metadata, self._selection())

    def begin(self) -> None:
        """Start from the pretrained weights, or from the parent with all that needs no lesson."""
        data, model, record = self.data, self.model, self.blank_record()
        if parent := self.config.parent:
            options = model.metadata.readout  # which `learn` may have changed
            model.restore(parent.checkpoint)
            model.metadata.readout = options
            known = data.registry.with_tasks(data.tasks[: self.known_tasks])
            began = time.monotonic()
            add_images(model.to(self.process.device), known, data.new_images.images)
            record.seconds = time.monotonic() - began
            self.state = state_after(parent, record, known.tasks)
        else:
            before = {name: x.requires_grad for name, x in self.method.named_parameters()}
            self.method.load_pretrained()
            now = {name: x.requires_grad for name, x in self.method.named_parameters()}
            model.metadata.trainable = dict(sorted(now.items() - before.items()))
            self.state = RunState(record)
        self.describe_images()

    def resume(self, saved: StoredRun, data: TaskDataModule | None) -> None:
        """Take up a saved run, unless its inputs have changed. `data` is None if it is gone."""
        self.folder.refuse(
            "other inputs", changes_since(saved.state.record, self.config, data, saved)
        )
        self.model.restore(saved.checkpoint)
        self.state = saved.state

    def describe_images(self) -> None:
        """Note in the model how its images are prepared, and which public data set they are."""
        metadata, name = self.model.metadata, self.data.options.dataset
        if self.data.options.is_public and name not in (each.dataset for each in metadata.sources):
            metadata.sources = [*metadata.sources, LearntDataset(name, [])]
        metadata.preprocessing = self.data.preprocessing

    def start_clock(self, work: int) -> None:
        """Begin to count the run's time, and its progress through `work` training images."""
        self._began = time.monotonic() - self.record.seconds
        self.progress = Progress(work, show=self.leads and self.trainers.show_progress)

    def blank_record(self) -> Record:
        """Return the record of a run that has read its images and learnt nothing."""
        data, seed = self.data, self.settings["seed_everything"]
        split = "validation" if data.options.validation else "test"
        readouts = self.model.metadata.readouts
        record = Record.blank(self.method.name, seed, data.scored_tasks, split, readouts)
        record.scenario, record.domains = data.options.scenario, data.domains
        record.unrelated = sample_checksum(data.unrelated) if data.unrelated else None
        return record

    def reseed(self, *moment: int | str, alike: bool = False) -> None:
        """Derive all randomness from the seed and the moment, so that none needs saving.

        The data's generator is the same on every process. Torch's own, which drives dropout, is so
        only if `alike`.
        """
        key = (self.record.seed, self.state.lesson, *moment)
        if self.data.review:  # updates without a new task all have the same lesson number
            key += (self.data.fingerprints[TRAINED],)
        self.data.generator.manual_seed(_seed_from(*key))
        torch.manual_seed(_seed_from(*key, 0 if alike else self.process.rank))

    def synchronise(self, where: str) -> None:
        """Give every process the first one's model, and stop if that is not finite."""
        tensors = self.model.state_dict().values()
        replicas.copy_first(tensors)
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise self.diverged("the weights", where)

    def log(self, scalars: Mapping[str, float | None]) -> None:
        measured = {name: value for name, value in scalars.items() if value is not None}
        for logger in self.loggers:
            logger.log_metrics(measured, step=self.state.step)

    def stop_clock(self) -> None:
        self.record.seconds = round(time.monotonic() - self._began, 3)

    def save(self, lightning: Mapping[str, Any] | None = None) -> None:
        """Write the checkpoint, with Lightning's loops and optimisers if a phase is under way."""
        self.stop_clock()
        for logger in self.loggers:
            logger.save()
        if self.config.keeps_folder:
            write_checkpoint(self.folder.checkpoint, *self.model.stored(), self.state, lightning)

    def diverged(self, what: str, where: str) -> Stopped:
        """Return the error that says what became NaN, and which learning rates to lower."""
        flags = [f"--{key}" for key, value in result_settings(self.settings).items() if value]
        own = [f for f in flags if f.startswith("--method.") and f.endswith((".lr", "_lr"))]
        rates = own if "--method.lr" in own else ["--optimizer.lr", *own]
        kept = "No epoch had finished, so there is no checkpoint."
        if not self.config.keeps_folder:
            kept = "Without a run_dir, no checkpoint is kept."
        elif self.folder.checkpoint.exists():
            kept = f"The last good checkpoint is {self.folder.checkpoint}."
        return Stopped(
            f"Training diverged in {where}: {what} became NaN or infinite. {kept} "
            f"Try a lower {' or '.join(rates)}."
        )

    def _lessons(self, data: TaskDataModule) -> list[range]:
        plan = [tasks for tasks in self.method.plan(data.lessons) if tasks[-1] >= self.known_tasks]
        return plan or [range(data.lessons, data.lessons)] * bool(data.review)

    def _selection(self) -> Selection:
        """Select the images of the first new task, and those of known classes that may join it."""
        known = self.before.registry if self.before else ClassRegistry()
        return self.data.new_images.selection(known, self.data.registry, self.known_tasks + 1)

    def _require_fitting_method(self, distributed: bool) -> None:
        method, name, options = self.method, self.method.name, self.data.options
        if (scenario := options.scenario) != "classes":
            if scenario not in method.scenarios:
                need = _NEEDS[scenario]
                raise InputError(f"{name} cannot learn data.scenario {scenario}: it needs {need}.")
            for key, readout in self.model.readouts.items():
                if isinstance(readout, FittedReadout) and not readout.options.gaussian_head:
                    raise InputError(
                        f"{name}'s {key} read-out would solve a head for each task, and "
                        f"data.scenario {scenario} has one. Use `fitted`, with its Gaussian head."
                    )
        if method.needs_unrelated and not options.unrelated:
            raise InputError(
                f"{name} needs images that belong to no task. Pass --data.unrelated with a "
                "folder of any such images, or with svhn to download those."
            )
        if method.generates_images and options.train_crop < 1:
            raise InputError(f"{name} needs whole images. Pass --data.train_crop 1.")
        if method.cannot_distribute and distributed:
            raise InputError(f"{name} needs a single device: {method.cannot_distribute}.")

    def _scores_kept_features(self, before: Model) -> bool:
        """Whether the features that the parent keeps can score its classes without any image."""
        new = (range(task, task + 1) for task in range(self.known_tasks, len(self.data.tasks)))
        trains = self.data.review or any(map(self.trains, new))
        if trains or not before.statistics or before.statistics.drifted:
            return False
        own = before.metadata
        return own.readouts == ["fitted"] and not (own.sources or own.readout["task_heads"])


def _seed_from(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())
