"""Before any training: settings, checked; images, listed; lessons, planned."""

from dataclasses import replace
from functools import partial

from rp2f.data.corrections import require_classes_kept
from rp2f.data.module import TaskData
from rp2f.data.origin import distinct
from rp2f.data.scenarios import data_module
from rp2f.data.sources.unrelated import fingerprint
from rp2f.data.transforms import augmentation_of
from rp2f.errors import InputError
from rp2f.formats.schema import Source
from rp2f.model.building import build_method, describe
from rp2f.model.model import Model
from rp2f.model.predictor import are_guesses
from rp2f.networks.backbone import require_fitting
from rp2f.options.data import DataOptions
from rp2f.readouts.fitted import Fitted
from rp2f.results.record import Record
from rp2f.training.folder import Saved
from rp2f.training.inheritance import require_extensible
from rp2f.training.provenance import inputs_of
from rp2f.training.recipes import build_recipe
from rp2f.training.specification import Specification
from rp2f.training.trainers import Trainers


class Preparation:
    """Creating it checks all that can be checked without the images."""

    def __init__(self, specification: Specification, *, distributed: bool = False) -> None:
        """`distributed` says that the run will have more devices than its Trainer has here."""
        self.specification, self.settings = specification, specification.settings
        self.method = method = build_method(self.settings)
        if specification.parent:
            require_extensible(specification)
        self.model = Model(describe(method, self.settings), method)
        self.data = data_module(DataOptions(**self.settings["data"]), specification.photos)
        self.data.prepare_like(method.extractor.preprocessing)
        self._require_scenario(self.data.options.scenario)
        if method.needs_unrelated and not self.data.options.unrelated:
            raise InputError(
                f"{method.name} needs images that belong to no task. Pass --data.unrelated with a "
                "folder of any such images, or with svhn to download those."
            )
        if method.draws_images and self.data.options.train_crop < 1:
            raise InputError(f"{method.name} needs whole images. Pass --data.train_crop 1.")
        self.recipe = build_recipe(self.settings)
        epochs = {"max_epochs": self.settings["trainer"].get("max_epochs")}
        self.trainers = Trainers(
            lambda: specification.trainer() | epochs, self.settings["bfloat16"]
        )
        if method.cannot_distribute and (distributed or self.trainers.process.processes > 1):
            raise InputError(f"{method.name} needs a single device: {method.cannot_distribute}.")

    def read(self, saved: Saved | None = None) -> None:
        """List and check the images. A `saved` run splits and reads them as it did."""
        data, parent = self.data, self.specification.parent
        if parent:
            data.prepare_like(parent.checkpoint.model.preprocessing)
        elif saved:
            was = saved.checkpoint.model.preprocessing
            data.prepare_like(replace(data.preprocessing, bits=was.bits, crop_mode=was.crop_mode))
        resumed = saved.origins[-1] if saved and saved.origins else None
        if resumed and parent and resumed.unrecorded in [o.unrecorded for o in parent.origins]:
            resumed = None
        if before := self.specification.before:
            data.are_guesses = partial(are_guesses, before)
        data.read_for_training(parent.checkpoint.catalogue if parent else None, resumed)
        if parent:
            if not self.settings["relabel"]:
                require_classes_kept(parent.checkpoint.catalogue, data.catalogue)
            earlier = distinct(parent.origins)
            data.origins = distinct([*earlier, *data.origins])
            if not (data.options.validation or self._keeps_its_test_photos()):
                with data.reader.expecting_seen():  # its own folder may hold old photos too
                    data.read_for_testing(data.origins if data.intake.known else earlier)

    @property
    def known(self) -> int:
        """How many tasks need no lesson: the parent's, and one of a single class."""
        known = len(self.specification.known_tasks)
        return known + ([*map(len, self.data.tasks[known:])] == [1])

    def plan(self, data: TaskData) -> list[range]:
        """The tasks of each lesson that the run teaches, once they are known to be teachable."""
        method, size = self.method, data.preprocessing.size
        assert size
        require_fitting(method.extractor, size, self.model.description.pooling)
        plan = [tasks for tasks in method.plan(data.lessons) if tasks[-1] >= self.known]
        if plan and self.specification.parent and method.cannot_learn_more:
            raise InputError(f"{method.name} cannot learn more: {method.cannot_learn_more}.")
        augmentation_of(self.data.options, size)  # which refuses transforms that fail
        method.check(sum(map(len, data.tasks)), size)
        if plan and method.needs_unrelated and not data.unrelated:
            data.read_unrelated()
        for tasks in plan:
            if method.trains_extractor(tasks[0], data.class_counts(tasks)):
                self.trainers.check_batches(data, tasks)
        return plan

    def blank_record(self) -> Record:
        """Return the record of a run that has read its images and learnt nothing."""
        data, seed = self.data, self.settings["seed_everything"]
        split = "validation" if data.options.validation else "test"
        readouts = self.model.description.readouts
        record = Record.blank(self.method.name, seed, data.scored_tasks, split, readouts)
        record.scenario, record.domains = data.options.scenario, data.domains
        record.unrelated = fingerprint(data.unrelated) if data.unrelated else None
        return record

    def describe_images(self) -> None:
        """Note in the model how its images are prepared, and which public data set they are."""
        about, data = self.model.description, self.data
        known = ("folders", *(source.dataset for source in about.sources))
        sources = about.sources + [Source(data.dataset, [])] * (data.dataset not in known)
        self.model.description = replace(about, sources=sources, preprocessing=data.preprocessing)

    def _require_scenario(self, scenario: str) -> None:
        if scenario == "classes":
            return
        if scenario not in (method := self.method).scenarios:
            need = (
                "to be told where tasks end" if scenario == "blurry" else "new classes in each task"
            )
            raise InputError(
                f"{method.name} cannot learn data.scenario {scenario}: it needs {need}."
            )
        for name, readout in self.model.readouts.items():
            if isinstance(readout, Fitted) and not readout.options.gaussian_head:
                raise InputError(
                    f"{method.name}'s {name} read-out would solve a head for each task, and "
                    f"data.scenario {scenario} has one. Use `fitted`, with its Gaussian head."
                )

    def _keeps_its_test_photos(self) -> bool:
        """Whether the features that the model keeps will score its old classes."""
        model, data = self.specification.before, self.data
        assert model
        new = (range(task, task + 1) for task in range(self.known, len(data.tasks)))
        trains = any(self.method.trains_extractor(t[0], data.class_counts(t)) for t in new)
        about, drifted = model.description, not model.statistics or model.statistics.drifted
        unsure = about.sources or about.readout["task_heads"] or about.readouts != ["fitted"]
        return not (unsure or drifted or trains)

    def inputs(self, data: TaskData | None) -> dict[str, str | None]:
        """What else decides the result."""
        inputs = inputs_of(self.settings, data)
        if parent := self.specification.parent:
            inputs["starting model"] = parent.checkpoint.fingerprint()
        return inputs
