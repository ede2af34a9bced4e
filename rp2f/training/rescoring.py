"""Fit and score other read-outs on the encoders that a run has kept, without training."""

import time
from dataclasses import replace
from pathlib import Path

from rp2f.errors import InputError
from rp2f.formats.kept_tasks import kept_file
from rp2f.formats.results import write_results
from rp2f.formats.schema import RunState
from rp2f.options.declaration import LOCAL
from rp2f.options.settings import Setting, differences, selected
from rp2f.results.inputs import DOMAINS, IMAGES, changes
from rp2f.results.record import Record
from rp2f.training.folder import RunFolder, Saved
from rp2f.training.preparation import Preparation
from rp2f.training.progress import Progress
from rp2f.training.provenance import release
from rp2f.training.run import Run
from rp2f.training.sequence import replay_tasks
from rp2f.training.signals import Signals
from rp2f.training.specification import Specification


def require_kept(saved: Saved) -> Path:
    """Return the folder of a run's kept tasks, if it holds all that the run has finished."""
    place = saved.checkpoint.path.parent.parent
    if not (saved.has_folder and saved.checkpoint.run) or "ckpt_path" in saved.settings:
        raise InputError(f"{saved.checkpoint.path} is not in the folder of a run of `rp2f fit`.")
    if not saved.state.record.learnt:
        raise InputError(f"The run in {place} has not finished a task yet.")
    kept = RunFolder(place).tasks
    for lessons in range(saved.state.lesson + 1):
        if not (file := kept_file(kept, lessons)).is_file():
            raise InputError(
                f"{file} is missing. Fit the run with --keep_tasks true from its start."
            )
    return kept


def rescore(saved: Saved, specification: Specification, folder: RunFolder) -> Record:
    """Write `results.json`, for a `specification` that differs from the run's in its read-outs."""
    kept, was, settings = require_kept(saved), saved.state.record, specification.settings
    other = differences(*(selected(own, _shapes_training) for own in (saved.settings, settings)))
    if lines := [*other.values()]:
        raise InputError("\n".join(["Only the read-outs can change without training:", *lines]))
    prepared = Preparation(specification)
    data, trainers, model = prepared.data, prepared.trainers, prepared.model
    if trainers.process.processes > 1:
        raise InputError("Rescoring takes a single device.")
    folder.require_apart(data)
    with folder.locked():
        if folder.holds_run:
            raise InputError(f"{folder.path} holds results already. Choose another --run_dir.")
        prepared.read(saved)
        prepared.plan(data)
        inputs = prepared.inputs(data)
        images = (
            {key: (own or {}).get(key) for key in (*IMAGES, DOMAINS)}
            for own in (was.inputs, inputs)
        )
        if lines := changes(*images):
            raise InputError(
                "\n".join([f"{data.root} holds other images than the run had:", *lines])
            )
        prepared.describe_images()
        model.set_trainable(saved.checkpoint.model.trainable)
        record = replace(prepared.blank_record(), config=settings, analyses=was.analyses)
        record.inputs = (was.inputs or {}) | {key: text for key, text in inputs.items() if text}
        record.revisions = was.revisions
        record.releases = [*dict.fromkeys([*was.releases, release()])]
        progress, began = Progress(0, show=trainers.show_progress), time.monotonic()
        signals = Signals(trainers.process)
        run = Run(model, data, RunState(record), folder, trainers.process, progress, signals)
        with signals.handled():
            replay_tasks(run, kept, trainers, saved.state.lesson)
        record.finished, record.seconds = was.finished, round(time.monotonic() - began, 3)
        write_results(folder.results, record)
    return record


def _shapes_training(setting: Setting) -> bool:
    of_machine = setting.path[0] == "trainer" and LOCAL in setting.role
    return not (of_machine or setting.path[0] in ("readout", "readouts"))
