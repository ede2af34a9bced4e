"""`rp2f fit`: start a run, continue it, or report that it is complete."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.experiment import add_experiment_arguments, assemble
from rp2f.commands.parser import Command, Parser
from rp2f.data.batches import batch_sizes
from rp2f.data.module import TaskData
from rp2f.errors import InputError, require_range
from rp2f.methods import Method
from rp2f.methods.recipe import Recipe
from rp2f.results.record import Record
from rp2f.results.tables import summary
from rp2f.training.callbacks import Run
from rp2f.training.checkpoint import Saved
from rp2f.training.folder import RunFolder
from rp2f.training.progress import Progress, duration, slow_cpu_warning
from rp2f.training.sequence import learn_tasks
from rp2f.training.state import RunState
from rp2f.training.trainers import DEFAULTS, Trainers

CONFIG_FORMAT = 1


class Fit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str | None, help="The run's folder. Null picks one under runs/.")
        add("--stop_after_task", type=int | None, help="End early, once this task is learnt.")
        add("--format", type=int, default=CONFIG_FORMAT, help="The configuration format's version.")
        add("--protocol", type=str | None, help="A name for the data, backbone and schedule.")
        add("--seed_everything", type=int, default=0, help="Seeds weights, batches and crops.")
        add_experiment_arguments(parser)
        parser.add_class_arguments(Recipe, "optimizer")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})

    def execute(self) -> None:
        config = self._stored_config()
        method, data = assemble(config)
        recipe = Recipe(**self.config.optimizer.as_dict())
        trainers = Trainers(self._trainer_options)
        until = self.config.stop_after_task
        until = data.task_count if until is None else until
        require_range("stop_after_task", until, at_least=1, at_most=data.task_count)
        folder = RunFolder.named_after(config, method.name)
        if self.config.run_dir is not None:
            folder = RunFolder(Path(self.config.run_dir).expanduser())
        self.leads = trainers.place.rank == 0

        with ExitStack() as lock:
            # A new folder is made only once the input has proved good.
            existed = folder.path.exists()
            if self.leads and existed:
                lock.enter_context(folder.locked())
            saved = folder.saved_run(config)
            if saved and saved.state.record.learnt >= until:
                self._say("Nothing to train.")
                self._report(saved.state.record, folder)
                return
            data.read_for_training()
            _check_batches(data, method, trainers)
            if self.leads and not existed:
                lock.enter_context(folder.locked())
                saved = folder.saved_run(config)
            state = _continued(saved, config, method, data) if saved else _new(config, method, data)
            if self.leads:
                folder.write_config(config)
                if state.record.learnt:
                    state.record.write(folder.results)

            work = trainers.epochs * sum(map(data.image_count, method.plan(data.task_count)))
            self._announce(state, folder, data, trainers, continues=saved is not None)
            if self.leads and trainers.place.device.type == "cpu":
                share = (until - state.record.learnt) / data.task_count
                if warning := slow_cpu_warning(
                    method.extractor, data.image_size, int(work * share)
                ):
                    print(warning, file=sys.stderr)
            progress = Progress(work, show=self.leads and trainers.show_progress)
            run = Run(method, data, state, folder, trainers.place, progress)
            learn_tasks(run, recipe, trainers, until)
            self._report(state.record, folder)

    def _stored_config(self) -> dict[str, Any]:
        """The options that make up the run, as plain values."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        del config["run_dir"], config["stop_after_task"]
        if config["format"] != CONFIG_FORMAT:
            raise InputError(
                f"The configuration has format {config['format']}; this rp2f reads {CONFIG_FORMAT}."
            )
        require_range("seed_everything", config["seed_everything"], at_least=0, below=2**32)
        config["data"]["root"] = str(Path(config["data"]["root"]).expanduser().absolute())
        # Lightning's defaults are left out, so that the file outlives options that it drops.
        config["trainer"] = {
            key: value
            for key, value in config["trainer"].items()
            if value != DEFAULTS[key] or key == "devices"
        }
        return config

    def _trainer_options(self) -> dict[str, Any]:
        parser = Parser(exit_on_error=False)
        parser.add_lightning_class_args(Trainer, "trainer")
        return dict(parser.instantiate(Namespace(trainer=self.config.trainer)).trainer)

    def _announce(
        self,
        state: RunState,
        folder: RunFolder,
        data: TaskData,
        trainers: Trainers,
        continues: bool,
    ) -> None:
        record, place = state.record, trainers.place
        devices = (
            place.device if place.processes == 1 else f"{place.processes} x {place.device.type}"
        )
        self._say(
            f"{record.method} on {data.dataset}: {sum(map(len, data.tasks))} classes in "
            f"{data.task_count} tasks, {data.image_count(range(data.task_count)):,} training "
            f"images, seed {record.seed}, on {devices}"
        )
        verb = f"Continuing from task {record.learnt + 1} in" if continues else "Starting a run in"
        self._say(f"{verb} {folder.path}")

    def _report(self, record: Record, folder: RunFolder) -> None:
        if self.leads:
            record.write(folder.results)  # a kill may have come between checkpoint and results
        ending = (
            f"The run is complete; it took {duration(record.seconds)}."
            if record.finished
            else f"Stopped after task {record.learnt} of {len(record.tasks)}. "
            "The same command without --stop_after_task continues."
        )
        self._say(
            f"\n{summary(record)}\n\n{ending}\n"
            f"Results:     {folder.results}\n"
            f"Checkpoint:  {folder.checkpoint}\n"
            f"TensorBoard: {folder.path / 'tensorboard'}"
        )

    def _say(self, text: str) -> None:
        if self.leads:
            print(text, flush=True)


def _new(config: dict[str, Any], method: Method, data: TaskData) -> RunState:
    split = "validation" if data.validation else "test"
    record = Record(method.name, config["seed_everything"], data.tasks, split, config)
    return RunState(record, data.image_size)


def _continued(saved: Saved, config: dict[str, Any], method: Method, data: TaskData) -> RunState:
    state = saved.state
    if (data.tasks, data.image_size) != (state.record.tasks, state.image_size):
        raise InputError(f"{data.root} holds other classes or images than this run began with.")
    saved.restore(method)
    state.record.config = config
    return state


def _check_batches(data: TaskData, method: Method, trainers: Trainers) -> None:
    processes, limit = trainers.place.processes, trainers.limit_batches
    for tasks in method.plan(data.task_count):
        sizes = batch_sizes(data.image_count(tasks), data.batch_size, processes)
        if min(sizes) < 2 * processes:
            raise InputError(
                f"Each of {processes} devices needs two images of a batch, but with data.batch_size "
                f"{data.batch_size}, task {tasks.stop} has a batch of {min(sizes)}."
            )
        if isinstance(limit, float) and limit * len(sizes) < 1:
            raise InputError(
                f"trainer.limit_train_batches {limit} leaves task {tasks.stop} no batch."
            )
