"""Before any training: settings, checked; images, listed; lessons, planned."""

from dataclasses import replace
from itertools import chain

from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.methods.recipe import Recipe
from rp2f.model.building import build_method, describe
from rp2f.model.model import Model
from rp2f.networks.backbone import require_fitting
from rp2f.options.data import DataOptions
from rp2f.training.folder import Saved
from rp2f.training.inheritance import require_extensible
from rp2f.training.provenance import inputs_of
from rp2f.training.specification import Specification
from rp2f.training.trainers import Trainers


class Preparation:
    """Creating it checks all that can be checked without the images."""

    def __init__(self, specification: Specification, *, distributed: bool = False) -> None:
        """`distributed` says that the run will have more devices than its Trainer has here."""
        self.specification, self.settings = specification, specification.settings
        self.method = method = build_method(self.settings)
        if specification.parent:
            require_extensible(specification, method)
        self.model = Model(describe(method, self.settings), method)
        self.data = TaskData(DataOptions(**self.settings["data"]))
        self.data.prepare_like(method.extractor.preprocessing)
        if method.needs_unrelated and not self.data.options.unrelated:
            raise InputError(
                f"{method.name} needs images that belong to no task. Pass --data.unrelated with a "
                "folder of any such images, or with svhn to download those."
            )
        self.recipe = Recipe(**self.settings["optimizer"])
        self.trainers = Trainers(specification.trainer)
        if method.cannot_distribute and (distributed or self.trainers.process.processes > 1):
            raise InputError(f"{method.name} needs a single device: {method.cannot_distribute}.")

    def read(self, saved: Saved | None = None) -> None:
        """List and check the images. A `saved` run splits and reads them as it did."""
        data, known, origins = self.data, self.specification.known_tasks, []
        if parent := self.specification.parent:
            data.prepare_like(parent.checkpoint.model.preprocessing)
            origins = [origin.limited_to({*chain(*known)}) for origin in parent.origins]
        elif saved:
            data.prepare_like(
                replace(data.preprocessing, bits=saved.checkpoint.model.preprocessing.bits)
            )
        data.read_for_training(known, origins, saved.origins[-1] if saved else None)

    def plan(self, data: TaskData) -> list[range]:
        """The tasks of each lesson that the run teaches, once they are known to be teachable."""
        method, known = self.method, len(self.specification.known_tasks)
        require_fitting(method.extractor, data.train.size, self.model.description.readout["grids"])
        method.check(sum(map(len, data.tasks)), data.train.size)
        if method.needs_unrelated and not data.unrelated:
            data.read_unrelated()
        plan = [tasks for tasks in method.plan(len(data.tasks)) if tasks[0] >= known]
        for tasks in plan:
            self.trainers.check_batches(data, tasks)
        return plan

    def inputs(self, data: TaskData | None) -> dict[str, str | None]:
        """What else decides the result."""
        inputs = inputs_of(self.settings, data)
        if parent := self.specification.parent:
            inputs["starting model"] = parent.checkpoint.fingerprint()
        return inputs
