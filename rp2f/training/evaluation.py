"""Score a finished model on labelled images. `rp2f test` and `model.test` both call this."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from rp2f.console import note
from rp2f.data.digests import Seen
from rp2f.data.module import Process, TaskData
from rp2f.data.origin import Origin
from rp2f.data.photos import Photos
from rp2f.errors import InputError
from rp2f.model.model import Model
from rp2f.options.data import DataOptions
from rp2f.options.settings import Settings, require_ranges
from rp2f.results.answers import Answer, each_class
from rp2f.results.record import Record
from rp2f.results.scores import interval
from rp2f.results.tables import accuracy
from rp2f.training import announce
from rp2f.training.in_program import in_program
from rp2f.training.lightning_noise import quieten_lightning
from rp2f.training.scoring import AccuracyMatrices, Answers, Scoring
from rp2f.training.signals import Signals
from rp2f.training.trainers import trainer_on_first


@dataclass(frozen=True, repr=False)
class Scores:
    """A model's accuracy among all of its classes. Shares are in percent.

    Args:
        record: What `results.json` would hold.
        answers: What the model said of each image.
        classes: Each class's number of `images`, its `recall` and its `precision`.
    """

    record: Record
    answers: list[Answer] = field(compare=False)
    classes: dict[str, dict[str, Any]]

    @property
    def accuracy(self) -> float | None:
        return self.record.accuracy()[0]

    @property
    def images(self) -> int:
        return len(self.answers)

    @property
    def interval(self) -> Sequence[float] | None:
        """The ends of the accuracy's 95% interval."""
        return interval(self.accuracy, self.images)

    @property
    def left_out(self) -> int | None:
        """The number of photos of classes that the model lacks."""
        return self.record.left_out

    def __repr__(self) -> str:
        return accuracy(self.record)


def images_to_test(
    model: Model, photos: Photos | None, options: Settings, origins: Sequence[Origin] = ()
) -> TaskData:
    """Read the photos, or with None the test images that are left at the model's `origins`.

    `options` are those under `--data`. Photos that the model has learnt are left out.
    """
    stored = model.description.settings["data"]
    own = {key: stored[key] for key in ("eval_batch_size", "holdout", "case_sensitive")} | options
    require_ranges({"data": own})
    data = TaskData(DataOptions(origins[-1].dataset if origins else "folders", **own))
    known = model.catalogue.with_tasks(model.tasks)
    data.catalogue = replace(known, case_sensitive=data.options.case_sensitive)
    data.reader.seen = Seen([model.ledger.seen])
    data.prepare_like(model.description.preprocessing)
    if photos is None:
        data.read_for_testing(origins)
    else:
        # The checkpoint chooses the data set, so none is put among a user's files.
        data.reader.may_download = bool(origins) and not any(data.root.glob("*"))
        data.read_for_testing_in(photos, origins)
    if not len(data.scored):
        reason = "There are no test images of any class that the model knows."
        advice = ["Set --data.root."] if origins or photos is None else []
        raise InputError(" ".join([reason, *data.reader.notes(), *advice]))
    note(*data.reader.notes())
    announce.unmeasured(data)
    return data


class Evaluation:
    """Creating it checks the choice of device, before any image is read."""

    def __init__(self, model: Model, accelerator: str, devices: Any) -> None:
        quieten_lightning()
        about, self.model, self.answers = model.description, model, Answers()
        seed = about.settings["seed_everything"]
        self.record = Record.blank(about.method, seed, model.tasks, "test", about.readouts)
        self.signals = Signals(Process(torch.device("cpu")))  # Lightning would exit on Ctrl-C
        callbacks = (self.signals, AccuracyMatrices(self.record), self.answers)
        self.trainer = trainer_on_first(accelerator, devices, *callbacks)

    def run(self, data: TaskData, *, batch_statistics: bool = False) -> Scores:
        if batch_statistics and data.options.eval_batch_size < 2:
            raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
        model, record, process = self.model, self.record, Process(self.trainer.strategy.root_device)
        with in_program(can_resume=False), self.signals.handled():
            Scoring(model, data, process, batch_statistics=batch_statistics).run(self.trainer)
        record.batch_statistics, record.left_out = batch_statistics, len(data.lacking)
        record.held_out = model.holding_out(data.scored.keys)
        announce.lost(data.reader)
        return Scores(record, self.answers.found, each_class(model.classes, self.answers.found))
