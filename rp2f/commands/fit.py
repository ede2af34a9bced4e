"""`rp2f fit`: start a run, continue it, or report that it is complete."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser

from rp2f.commands.announce import (
    announce_data,
    announce_end,
    announce_lost,
    announce_start,
    warn_if_slow,
)
from rp2f.commands.config_files import with_configs_located
from rp2f.commands.method_choice import with_method_settled
from rp2f.commands.outputs import add_switch
from rp2f.commands.parser import Command, Parser
from rp2f.commands.settings import CONFIG_FORMAT, places_of, settings_of
from rp2f.commands.staleness import changes_since, remaining_images
from rp2f.data.module import TaskData
from rp2f.data.sources.unrelated import fingerprint
from rp2f.errors import InputError, RunError, Stopped, require_range
from rp2f.methods import Method
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import require_fitting
from rp2f.results.inputs import IMAGES
from rp2f.results.record import Record
from rp2f.training.checkpoint import Saved
from rp2f.training.experiment import add_experiment_arguments, assemble, own_method_name
from rp2f.training.folder import RunFolder
from rp2f.training.progress import Progress
from rp2f.training.provenance import named_inputs, release
from rp2f.training.run import Run
from rp2f.training.sequence import learn_tasks
from rp2f.training.signals import Signals
from rp2f.training.state import RunState
from rp2f.training.trainers import Trainers

_LEADER_PID = "RP2F_LEADER_PID"


class Fit(Command):
    known_tasks = 0  # those that the model had before this run

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--run_dir",
            type=str | None,
            help="The run's folder. Null picks one under runs/.",
        )
        add(
            "--stop_after_task",
            type=int | None,
            help="End early, once this task is learnt.",
        )
        add_switch(parser, "--restart", "Move the run in that folder aside, and train again.")
        add("--format", type=int, default=CONFIG_FORMAT, help="The configuration format's version.")
        add(
            "--protocol",
            type=str | None,
            help="A name for the data, backbone and schedule.",
        )
        add(
            "--variant",
            type=str,
            default="",
            help="The run's name in reports, if not its method's.",
        )
        add(
            "--tuned",
            type=dict[str, dict[str, Any]],
            default={},
            help="In a protocol file: settings that rp2f's methods get on that protocol.",
        )
        add("--seed_everything", type=int, default=0, help="Seeds weights, batches and crops.")
        add_experiment_arguments(parser)
        parser.add_class_arguments(Recipe, "optimizer")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        self._parse_after(parser, [], args)

    def _parse_after(
        self, parser: LightningArgumentParser, defaults: list[str], args: list[str]
    ) -> None:
        def method_name(args: list[str]) -> str | None:
            self._parse(parser, [*defaults, *args])
            return own_method_name(self.config.method)

        self._parse(parser, defaults + with_method_settled(with_configs_located(args), method_name))

    def execute(self) -> None:
        method, data = self._assembled()
        self.leads = self.trainers.place.rank == 0
        stop, last = self.config.stop_after_task, self.known_tasks + data.division.count
        self.until = last if stop is None else stop
        require_range("stop_after_task", self.until, above=self.known_tasks, at_most=last)
        if self.config.run_dir is None:
            self.folder = RunFolder.named_after(self.settings, method.name)
        else:
            self.folder = RunFolder(Path(self.config.run_dir).expanduser())
        self.folder.require_apart(data)
        # A requeued job has the same command line, and must go on with what it began.
        requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        self.restarts = self.config.restart and not requeued and self.folder.holds_run
        if self.restarts:
            self.folder.require_movable(places_of(self.settings))

        if self.leads:
            os.environ[_LEADER_PID] = str(os.getpid())
        signals = Signals(self.trainers.place.processes)
        try:
            with signals.handled(), self.folder.locked() if self.leads else nullcontext():
                saved = None if self.restarts else self.folder.saved_run(self.settings)
                if saved and saved.state.record.learnt >= self.until:
                    read = partial(self._read, data, saved)
                    remaining = remaining_images(data, read, saved.state.record)
                    self._require_same_inputs(saved.state, remaining)
                    if self.leads:
                        print("Nothing to train.")
                    self._report(saved.state.record)
                else:
                    self._report(self._train(method, data, saved, signals))
        except torch.OutOfMemoryError as error:
            raise RunError(
                "The device ran out of memory. Lower --data.batch_size or, for RP2F, "
                "--method.importance.batch_size and --method.probe_images."
            ) from error
        except Stopped as stopped:
            if self.leads and self.config.restart and stopped.exit_status > 128:
                advice = f"{stopped} Leave out --restart when you type it again."
                raise Stopped(advice, stopped.exit_status) from None
            if self.leads:
                raise
            # The leader explains. If it started this process, Lightning would answer a non-zero
            # status by killing the leader.
            launched = os.environ.get(_LEADER_PID) == str(os.getppid())
            raise SystemExit(0 if launched else stopped.exit_status) from None

    def _assembled(self) -> tuple[Method, TaskData]:
        """Check all that can be checked without the images."""
        self.settings = self._settings()
        method, data = assemble(self.settings)
        self._check(method)
        if method.needs_unrelated and not data.unrelated_source:
            raise InputError(
                f"{method.name} needs images that belong to no task. Pass --data.unrelated with a "
                "folder of any such images, or with svhn to download those."
            )
        self.recipe = Recipe(**self.config.optimizer.as_dict())
        self.trainers = Trainers(self._trainer_options)
        if method.cannot_distribute and self._is_distributed():
            raise InputError(f"{method.name} needs a single device: {method.cannot_distribute}.")
        return method, data

    def _planned(self, method: Method, data: TaskData, saved: Saved | None) -> list[range]:
        """Read and check the images, and return the tasks of each lesson."""
        self._read(data, saved)
        require_fitting(method.extractor, data.train.size)
        return self._lessons(method, data)

    def _lessons(self, method: Method, data: TaskData) -> list[range]:
        method.check(sum(map(len, data.tasks)), data.train.size)
        if method.needs_unrelated and not data.unrelated:
            data.read_unrelated()
        plan = [tasks for tasks in method.plan(len(data.tasks)) if tasks[0] >= self.known_tasks]
        for tasks in plan:
            self.trainers.check_batches(data, tasks)
        return plan

    def _train(
        self, method: Method, data: TaskData, saved: Saved | None, signals: Signals
    ) -> Record:
        plan = self._planned(method, data, saved)
        if self.leads:
            announce_data(data, self.known_tasks)
        state = self._continued(saved, method, data) if saved else self._new(method, data)
        state.record.note_release(release(), method.revision)
        work = self.trainers.epochs * sum(map(data.image_count, plan))
        if self.leads:
            if self.restarts:
                print(f"The earlier run is now in {self.folder.set_aside()}")
            announce_start(state.record, data, self.trainers.place, self.folder, saved is not None)
            self.folder.write_config(self.settings, self.name)
            if saved and state.record.learnt:  # a kill may have come before the results
                state.record.write(self.folder.results)
            if self.trainers.place.device.type == "cpu":
                ahead = [t for t in plan if state.record.learnt < t.stop and t.start < self.until]
                warn_if_slow(method, data, ahead, self.trainers.epochs)
        progress = Progress(work, show=self.leads and self.trainers.show_progress)
        run = Run(method, data, state, self.folder, self.trainers.place, progress)
        learn_tasks(run, self.recipe, self.trainers, signals, self.until)
        announce_lost(data.reader)
        return state.record

    def _settings(self) -> dict[str, Any]:
        return settings_of(self.parser, self.config)

    def inputs(self, data: TaskData | None) -> dict[str, str | None]:
        """What else decides the result. `data` has read its images, or is None if they are gone."""
        return (data.fingerprints if data else dict.fromkeys(IMAGES)) | named_inputs(self.settings)

    def _trainer_options(self) -> dict[str, Any]:
        return dict(_trainer_parser().instantiate(Namespace(trainer=self.config.trainer)).trainer)

    def _is_distributed(self) -> bool:
        return self.trainers.place.processes > 1

    def _check(self, method: Method) -> None:
        """Refuse what only this command cannot do."""

    def _read(self, data: TaskData, saved: Saved | None) -> None:
        if saved and saved.state.preprocessing.bits:
            data.bit_depth = saved.state.preprocessing.bits
            data.prepare_like(data.preprocessing)
        data.read_for_training(resumed=saved.state.origins[-1] if saved else None)

    def _new(self, method: Method, data: TaskData) -> RunState:
        state = self._blank(method, data)
        before = {name: weight.requires_grad for name, weight in method.named_parameters()}
        method.load_pretrained()
        now = {name: weight.requires_grad for name, weight in method.named_parameters()}
        return replace(state, trainable=dict(sorted(now.items() - before.items())))

    def _blank(self, method: Method, data: TaskData) -> RunState:
        split = "validation" if data.validation else "test"
        record = Record(method.name, self.config.seed_everything, data.tasks, split, self.settings)
        record.unrelated = fingerprint(data.unrelated) if data.unrelated else None
        record.inputs = self.inputs(data)
        return RunState(record, data.preprocessing, data.origins)

    def _continued(self, saved: Saved, method: Method, data: TaskData) -> RunState:
        state = saved.state
        self._require_same_inputs(state, data)
        saved.restore(method)
        state.record.inputs = state.record.inputs or self.inputs(data)
        state.record.config, state.origins = self.settings, data.origins
        return state

    def _require_same_inputs(self, state: RunState, data: TaskData | None) -> None:
        changes = changes_since(state, self.settings, self.inputs(data), data)
        self.folder.refuse("other inputs", changes)

    def _report(self, record: Record) -> None:
        if self.leads:
            record.write(self.folder.results)
            announce_end(record, self.folder, restarted=self.config.restart)


@cache
def _trainer_parser() -> Parser:
    parser = Parser(exit_on_error=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser
