"""Score a finished model on labelled images. `rp2f test` and `model.test` both call this."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from rp2f.config.options import DataOptions
from rp2f.config.settings import Settings, require_ranges
from rp2f.console import note
from rp2f.data.module import Process, TaskDataModule
from rp2f.data.source import DataSource, images_to_score
from rp2f.errors import InputError
from rp2f.images.labelled_files import Photos
from rp2f.index.digests import DigestSet
from rp2f.model.model import Model
from rp2f.results.metrics import Answer, interval, per_class_scores
from rp2f.results.record import Record
from rp2f.results.summary import accuracy
from rp2f.training.scoring import AccuracyMatrices, Answers, Scoring
from rp2f.training.signals import Signals, in_program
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


def evaluate(
    model: Model,
    photos: Photos | None,
    options: Settings,
    sources: Sequence[DataSource] = (),
    *,
    accelerator: str,
    devices: Any,
    batch_statistics: bool = False,
) -> tuple[Scores, TaskDataModule]:
    """Score the model on these photos, or with None on the test images at its `sources`.

    `options` are those under `--data`. Photos that the model has learnt are left out. The images
    that were scored are returned too.
    """
    metadata, answers = model.metadata, Answers()
    record = Record.blank(
        metadata.method,
        metadata.settings["seed_everything"],
        model.tasks,
        "test",
        metadata.readouts,
    )
    signals = Signals(Process(torch.device("cpu")))  # Lightning would exit on Ctrl-C
    trainer = trainer_on_first(accelerator, devices, signals, AccuracyMatrices(record), answers)
    data, began = _images_to_test(model, photos, options, sources), time.monotonic()
    if batch_statistics and data.options.eval_batch_size < 2:
        raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
    with in_program(can_resume=False), signals.handled():
        Scoring(model, data, batch_statistics=batch_statistics).run(trainer)
    record.batch_statistics, record.left_out = batch_statistics, len(data.lacking)
    record.held_out, record.seconds = (
        model.holdout_kind(data.scored.keys),
        round(time.monotonic() - began, 3),
    )
    note(*data.reader.lost_file_notes())
    return Scores(record, answers.found, per_class_scores(model.classes, answers.found)), data


def _images_to_test(
    model: Model, photos: Photos | None, options: Settings, sources: Sequence[DataSource]
) -> TaskDataModule:
    stored = model.metadata.settings["data"]
    own = {key: stored[key] for key in ("eval_batch_size", "holdout", "case_sensitive")} | options
    require_ranges({"data": own})
    data = TaskDataModule(DataOptions(sources[-1].dataset if sources else "folders", **own))
    known = model.registry.with_tasks(model.tasks)
    data.registry = replace(known, case_sensitive=data.options.case_sensitive)
    data.reader.seen = DigestSet([model.index.seen])
    data.use_preprocessing(model.metadata.preprocessing)
    if photos is None:
        data.read_for_testing(sources)
    else:
        # The checkpoint chooses the data set, so none is put among a user's files.
        data.reader.may_download = bool(sources) and not any(data.root.glob("*"))
        data.scored, data.lacking = images_to_score(
            photos, data.options, data.registry, sources, data.reader
        )
    if not len(data.scored):
        reason = "There are no test images of any class that the model knows."
        advice = ["Set --data.root."] if sources or photos is None else []
        raise InputError(" ".join([reason, *data.reader.notes(), *advice]))
    note(*data.reader.notes(), *data.unscored_class_notes())
    return data
