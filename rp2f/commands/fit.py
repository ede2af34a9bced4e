"""`rp2f fit`: start a run, continue it, or report that it is complete."""

import os
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.announce import announce_data, warn_if_slow
from rp2f.commands.parser import Command, Parser
from rp2f.data.module import TaskData
from rp2f.data.sources.unrelated import fingerprint, located
from rp2f.errors import InputError, RunError, Stopped, counted, require_range
from rp2f.methods import Method
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import require_fitting
from rp2f.results.record import Record
from rp2f.results.tables import summary
from rp2f.training.checkpoint import Saved
from rp2f.training.experiment import add_experiment_arguments, assemble
from rp2f.training.folder import RunFolder
from rp2f.training.progress import Progress, duration
from rp2f.training.run import Run
from rp2f.training.sequence import learn_tasks
from rp2f.training.signals import Signals
from rp2f.training.state import RunState
from rp2f.training.trainers import DEFAULTS, Trainers

CONFIG_FORMAT = 1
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
            help="In a protocol file: settings that shipped method files get on that protocol.",
        )
        add("--seed_everything", type=int, default=0, help="Seeds weights, batches and crops.")
        add_experiment_arguments(parser)
        parser.add_class_arguments(Recipe, "optimizer")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})

    def execute(self) -> None:
        method, data = self._assembled()
        self.leads = self.trainers.place.rank == 0
        stop, last = self.config.stop_after_task, self.known_tasks + data.own_task_count
        self.until = last if stop is None else stop
        require_range("stop_after_task", self.until, above=self.known_tasks, at_most=last)
        if self.config.run_dir is None:
            self.folder = RunFolder.named_after(self.settings, method.name)
        else:
            self.folder = RunFolder(Path(self.config.run_dir).expanduser())

        if self.leads:
            os.environ[_LEADER_PID] = str(os.getpid())
        signals = Signals(self.trainers.place.processes)
        try:
            with signals.handled(), self.folder.locked() if self.leads else nullcontext():
                saved = self.folder.saved_run(self.settings)
                if saved and saved.state.record.learnt >= self.until:
                    if self._names_other_folders(saved, method, data):
                        self._planned(method, data)
                        self._require_same_images(saved.state, data)
                    self._say("Nothing to train.")
                    self._report(saved.state.record)
                else:
                    self._report(self._train(method, data, saved, signals))
        except torch.OutOfMemoryError as error:
            raise RunError(
                "The device ran out of memory. Lower --data.batch_size or, for RP2F, "
                "--method.importance.batch_size and --method.probe_images."
            ) from error
        except Stopped as stopped:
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

    def _planned(self, method: Method, data: TaskData) -> list[range]:
        """Read and check the images, and return the tasks of each lesson."""
        self._read(data)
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
        plan = self._planned(method, data)
        if self.leads:
            announce_data(data, self.known_tasks)
        state = self._continued(saved, method, data) if saved else self._new(method, data)
        work = self.trainers.epochs * sum(map(data.image_count, plan))
        if self.leads:
            self._announce(state, data, continues=saved is not None)
            self.folder.write_config(self.settings, self.name)
            if saved and state.record.learnt:  # a kill may have come before the results
                state.record.write(self.folder.results)
            if self.trainers.place.device.type == "cpu":
                ahead = [t for t in plan if state.record.learnt < t.stop and t.start < self.until]
                warn_if_slow(method, data, ahead, self.trainers.epochs)
        progress = Progress(work, show=self.leads and self.trainers.show_progress)
        run = Run(method, data, state, self.folder, self.trainers.place, progress)
        learn_tasks(run, self.recipe, self.trainers, signals, self.until)
        return state.record

    def _settings(self) -> dict[str, Any]:
        """The options that make up the run, as plain values."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        del config["run_dir"], config["stop_after_task"], config["tuned"]
        if config["format"] != CONFIG_FORMAT:
            raise InputError(
                f"The configuration has format {config['format']}; this rp2f reads {CONFIG_FORMAT}."
            )
        require_range("seed_everything", config["seed_everything"], at_least=0, below=2**32)
        config["data"]["root"] = str(Path(config["data"]["root"]).expanduser().absolute())
        if config["data"]["unrelated"]:
            config["data"]["unrelated"] = located(config["data"]["unrelated"])
        if str(devices := config["trainer"]["devices"]).isdecimal():  # a flag gives it as text
            config["trainer"]["devices"] = int(devices)
        # Lightning's defaults are left out, so that the file outlives options that it drops.
        config["trainer"] = {
            key: value
            for key, value in config["trainer"].items()
            if value != DEFAULTS[key] or key == "devices"
        }
        return config

    def _trainer_options(self) -> dict[str, Any]:
        return dict(_trainer_parser().instantiate(Namespace(trainer=self.config.trainer)).trainer)

    def _is_distributed(self) -> bool:
        return self.trainers.place.processes > 1

    def _check(self, method: Method) -> None:
        """Refuse what only this command cannot do."""

    def _read(self, data: TaskData) -> None:
        data.read_for_training()

    def _new(self, method: Method, data: TaskData) -> RunState:
        method.load_pretrained()
        return self._blank(method, data)

    def _blank(self, method: Method, data: TaskData) -> RunState:
        split = "validation" if data.validation else "test"
        record = Record(method.name, self.config.seed_everything, data.tasks, split, self.settings)
        record.unrelated = fingerprint(data.unrelated) if data.unrelated else None
        return RunState(record, data.preprocessing, data.origins)

    def _continued(self, saved: Saved, method: Method, data: TaskData) -> RunState:
        state = saved.state
        self._require_same_images(state, data)
        saved.restore(method)
        state.record.config, state.origins = self.settings, data.origins
        return state

    def _names_other_folders(self, saved: Saved, method: Method, data: TaskData) -> bool:
        """Whether a complete run's results might be taken for those of other images."""
        was, now = saved.state.record.config["data"], self.settings["data"]
        own = data.dataset == "folders" and was["root"] != now["root"] and data.root.exists()
        return own or (method.needs_unrelated and was["unrelated"] != now["unrelated"])

    def _require_same_images(self, state: RunState, data: TaskData) -> None:
        began = f"than the run in {self.folder.path} began with. Choose another --run_dir."
        was = (state.record.tasks, state.preprocessing, state.origins[-1].held_out)
        if (data.tasks, data.preprocessing, data.origins[-1].held_out) != was:
            raise InputError(f"{data.root} holds other classes or images {began}")
        if data.unrelated and fingerprint(data.unrelated) != state.record.unrelated:
            raise InputError(f"data.unrelated: {data.unrelated_source} holds other images {began}")

    def _announce(self, state: RunState, data: TaskData, continues: bool) -> None:
        record, place = state.record, self.trainers.place
        copies = f"{place.processes} x " if place.processes > 1 else ""
        self._say(
            f"{record.method} on {data.dataset}: {sum(map(len, data.tasks))} classes in "
            f"{counted(len(data.tasks), 'task')}, {data.image_count(range(len(data.tasks))):,} "
            f"training images, seed {record.seed}, on {copies}{place.device.type}"
        )
        if continues:
            self._say(f"Continuing from task {record.learnt + 1} in {self.folder.path}")
        elif self.folder.config.exists():
            self._say(f"Starting from the beginning, as {self.folder.checkpoint} does not exist")
        else:
            self._say(f"Starting a run in {self.folder.path}")

    def _report(self, record: Record) -> None:
        if self.leads:
            record.write(self.folder.results)
        ending = (
            f"The run is complete; it took {duration(record.seconds)}."
            if record.finished
            else f"Stopped after task {record.learnt} of {len(record.tasks)}. "
            "The same command without --stop_after_task continues."
        )
        self._say(
            f"\n{summary(record)}\n\n{ending}\n"
            f"Results:    {self.folder.results}\n"
            f"Checkpoint: {self.folder.checkpoint}"
        )
        if self.folder.tensorboard.exists():
            self._say(f"Curves:     tensorboard --logdir {self.folder.tensorboard}")

    def _say(self, text: str) -> None:
        if self.leads:
            print(text, flush=True)


@cache
def _trainer_parser() -> Parser:
    parser = Parser(exit_on_error=False)
    parser.add_lightning_class_args(Trainer, "trainer")
    return parser
