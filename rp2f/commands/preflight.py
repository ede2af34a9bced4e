"""What `rp2f fit` checks before it trains, without the training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rp2f.commands.fit import Fit
from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.studies.local import outside_slurm
from rp2f.training.preparation import Preparation
from rp2f.training.staleness import remaining_images


class Preflight:
    """Checks a variant's options when it is created. Errors begin with its `label`."""

    def __init__(self, label: str, args: list[str], *, runs_here: bool) -> None:
        self.label, self.runs_here = label, runs_here
        with self._named():
            self._specification = Fit("fit", "", args).specification()
        self.settings = self._specification.settings
        with self._prepared() as run:
            self.data, self.process = run.data, run.trainers.process

    def check_inputs(self) -> TaskData:
        """Read the images and weights. So they are downloaded once, not by every run at once."""
        with self._prepared() as run:
            run.read()
            run.plan(run.data)
            run.method.load_pretrained()
        return run.data

    def remaining_images(self) -> TaskData | None:
        """For runs that are complete, and so can do without them."""
        with self._prepared() as run:
            return remaining_images(run.data, run.read)

    def check_method(self, data: TaskData) -> None:
        """Check this variant against the images that one with the same data options has read."""
        with self._prepared() as run:
            run.plan(data)

    @contextmanager
    def _prepared(self) -> Iterator[Preparation]:
        own, trainer = self._specification, self.settings["trainer"]
        several = (trainer["devices"], trainer.get("num_nodes", 1)) != (1, 1)
        with self._named():
            if self.runs_here:
                with outside_slurm():
                    yield Preparation(own)
            else:
                yield Preparation(replace(own, trainer=self._stand_in), distributed=several)

    def _stand_in(self) -> dict[str, Any]:
        """A cluster's login node lacks the devices that the runs will have."""
        options = self._specification.trainer()
        if str(options["precision"]) in ("16", "16-mixed"):
            options["precision"] = None
        return options | {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from error
