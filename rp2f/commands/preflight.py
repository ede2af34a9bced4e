"""What `rp2f fit` checks before it trains, without the training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rp2f.commands.fit import Fit
from rp2f.commands.staleness import remaining_images
from rp2f.data.module import TaskData
from rp2f.errors import InputError


class Preflight(Fit):
    """Checks a variant's options when it is created. Errors begin with its `label`."""

    def __init__(self, label: str, args: list[str], *, runs_here: bool) -> None:
        self.label, self.runs_here = label, runs_here
        with self._named():
            super().__init__("fit", "", args)
            self.data = self._assembled()[1]

    def check_inputs(self) -> TaskData:
        """Read the images and weights. So they are downloaded once, not by every run at once."""
        with self._named():
            method, data = self._assembled()
            self._planned(method, data, None)
            method.load_pretrained()
        return data

    def remaining_images(self) -> TaskData | None:
        """For runs that are complete, and so can do without them."""
        _, data = self._assembled()
        with self._named():
            return remaining_images(data, lambda: self._read(data, None))

    def check_method(self, data: TaskData) -> None:
        """Check this variant against the images that one with the same data options has read."""
        with self._named():
            self._lessons(self._assembled()[0], data)

    def _trainer_options(self) -> dict[str, Any]:
        # A cluster's login node lacks the devices that the runs will have.
        stand_in = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
        options = super()._trainer_options()
        if not self.runs_here and str(options["precision"]) in ("16", "16-mixed"):
            stand_in["precision"] = None
        return options if self.runs_here else options | stand_in

    def _is_distributed(self) -> bool:
        if self.runs_here:
            return super()._is_distributed()
        return (str(self.config.trainer.devices), self.config.trainer.num_nodes) != ("1", 1)

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from error
