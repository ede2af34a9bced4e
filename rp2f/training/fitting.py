"""Start a run, continue it, or find that it is complete. The commands and Python call this."""

import os
import time
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from rp2f.console import say
from rp2f.data.module import TaskData
from rp2f.data.tasks import MAX_TASKS
from rp2f.errors import RunError, Stopped, require_range
from rp2f.formats.results import write_results
from rp2f.formats.schema import RunState
from rp2f.model.update_report import UpdateReport
from rp2f.model.updating import absorb
from rp2f.results.record import Record
from rp2f.training import announce
from rp2f.training.folder import RunFolder, Saved, is_requeued
from rp2f.training.inheritance import state_after
from rp2f.training.preparation import Preparation
from rp2f.training.progress import Progress
from rp2f.training.provenance import release
from rp2f.training.run import Run
from rp2f.training.sequence import learn_tasks
from rp2f.training.signals import Signals
from rp2f.training.specification import Specification
from rp2f.training.staleness import changes_since, remaining_images

_LEADER_PID = "RP2F_LEADER_PID"


class Outcome(NamedTuple):
    record: Record
    folder: RunFolder
    warnings: list[str]  # of labelled photos that were left out
    leads: bool  # whether this process is the one that writes and speaks
    update: UpdateReport | None  # if it has taught a model more


def fit(specification: Specification) -> Outcome:
    fitting = _Fitting(specification)
    try:
        with fitting.signals.handled(), fitting.folder.locked() if fitting.leads else nullcontext():
            record, warnings = fitting.complete(), fitting.data.reader.warnings()
            return Outcome(record, fitting.folder, warnings, fitting.leads, fitting.update(record))
    except torch.OutOfMemoryError as error:
        raise RunError(
            "The device ran out of memory. Lower --data.batch_size, --readout.probe_images or, for "
            "RP2F, --method.importance.batch_size and --method.probe_images."
        ) from error
    except Stopped as stopped:
        if fitting.leads and specification.restart and stopped.exit_status > 128:
            advice = f"{stopped} Leave out --restart when you type it again."
            raise Stopped(advice, stopped.exit_status) from None
        if fitting.leads:
            raise
        # The leader explains. If it started this process, Lightning would answer a non-zero
        # status by killing the leader.
        launched = os.environ.get(_LEADER_PID) == str(os.getppid())
        raise SystemExit(0 if launched else stopped.exit_status) from None


class _Fitting(Preparation):
    def __init__(self, specification: Specification) -> None:
        super().__init__(specification)
        self.process, known = self.trainers.process, len(specification.known_tasks)
        self.leads, self.signals = self.process.rank == 0, Signals(self.process)
        stop, last = specification.stop_after_task, known + self.data.division.count
        last = MAX_TASKS if self.data.options.scenario == "domains" else last  # until they are read
        self.until = last if stop is None else stop
        require_range("stop_after_task", self.until, above=known, at_most=last)
        if specification.run_dir is None:
            self.folder = RunFolder.named_after(self.settings, self.method.name)
        else:
            self.folder = RunFolder(Path(specification.run_dir).expanduser())
        self.folder.require_apart(self.data)
        # A requeued job has the same command line, and must go on with what it began.
        self.restarts = specification.restart and not is_requeued() and self.folder.holds_run
        if self.restarts:
            self.folder.require_movable(specification.places())
        if self.leads:
            os.environ[_LEADER_PID] = str(os.getpid())

    def complete(self) -> Record:
        saved = None if self.restarts else self.folder.saved_run(self.settings)
        if not (saved and (saved.state.record.finished or saved.state.record.learnt >= self.until)):
            return self._train(saved)
        record = saved.state.record
        self._take_up(saved, remaining_images(self.data, partial(self.read, saved), record))
        if self.leads:
            say("Nothing to train.")
            write_results(self.folder.results, record)
        return record

    def update(self, record: Record) -> UpdateReport | None:
        """Report what the run has changed in the model that it started from."""
        if not (before := self.specification.before):
            return None
        report = UpdateReport.of(self.data.intake, before.catalogue, self.data.catalogue)
        return replace(report, measure=partial(deepcopy, record.change))

    def _train(self, saved: Saved | None) -> Record:
        data, model, epochs = self.data, self.model, self.trainers.epochs
        self.read(saved)
        plan, before = self.plan(data), self.specification.before
        self.until = min(self.until, len(data.scored_tasks))
        state = self._take_up(saved, data) if saved else self._begin()
        record = state.record
        record.config, record.inputs = self.settings, record.inputs or self.inputs(data)
        record.note_release(release(), self.method.revision)
        self.describe_images()
        if self.leads:
            announce.images(data, before)
            if self.restarts:
                say(f"The earlier run is now in {self.folder.set_aside()}")
            announce.start(record, data, self.process, self.folder, saved is not None)
            self.folder.write_settings(self.settings, data)
            if saved and record.learnt:  # a kill may have come before the results
                write_results(self.folder.results, record)
            if self.process.device.type == "cpu":
                ahead = [t for t in plan if record.learnt < t.stop]
                ahead = [t for t in ahead if t.start < self.until or record.scenario == "blurry"]
                announce.if_slow(self.method, data, ahead, self.trainers)
        work = epochs * sum(map(data.image_count, plan))
        progress = Progress(work, show=self.leads and self.trainers.show_progress)
        run = Run(model, data, state, self.folder, self.process, progress, self.signals)
        run.before = before
        learn_tasks(run, self.recipe, self.trainers, self.until)
        announce.lost(data.reader)
        return record

    def _begin(self) -> RunState:
        data, method, description = self.data, self.method, self.model.description
        record = self.blank_record()
        if parent := self.specification.parent:
            self.model.restore(parent.checkpoint)
            self.model.description.readout = description.readout
            known = data.catalogue.with_tasks(data.tasks[: self.known])
            began = time.monotonic()
            absorb(self.model.to(self.process.device), known, data.intake.images)
            record.seconds = time.monotonic() - began
            return state_after(parent, record, known.tasks)
        before = {name: weight.requires_grad for name, weight in method.named_parameters()}
        method.load_pretrained()
        now = {name: weight.requires_grad for name, weight in method.named_parameters()}
        description.trainable = dict(sorted(now.items() - before.items()))
        return RunState(record)

    def _take_up(self, saved: Saved, data: TaskData | None) -> RunState:
        changes = changes_since(saved, self.settings, self.inputs(data), data)
        self.folder.refuse("other inputs", changes)
        self.model.restore(saved.checkpoint)
        return saved.state
