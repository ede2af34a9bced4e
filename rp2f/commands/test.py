"""`rp2f test`: score a checkpoint on the test images."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
from jsonargparse import ActionYesNo
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.experiment import reassemble
from rp2f.commands.parser import Command
from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.results.tables import summary
from rp2f.training.checkpoint import read_checkpoint
from rp2f.training.folder import RunFolder
from rp2f.training.scoring import score
from rp2f.training.state import RunState
from rp2f.training.trainers import place_for


class Test(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--ckpt_path", type=str, required=True, help="A run's checkpoints/last.ckpt.")
        add("--output", type=str | None, help="A JSON file to write the results to.")
        add("--data.root", type=str | None, help="Where the data is, if it has moved.")
        add(
            "--data.eval_batch_size",
            type=int | None,
            help="Images that are scored at once.",
        )
        add(
            "--batch_statistics",
            action=ActionYesNo,
            nargs="?",
            default=False,
            help="Normalise each test batch by its own statistics, as the RP2F authors do. "
            "An image's prediction then depends on the rest of its batch.",
        )
        add("--trainer.accelerator", type=str, default="auto", help="As in Lightning.")
        add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")

    def execute(self) -> None:
        options = self.config
        saved = read_checkpoint(Path(options.ckpt_path).expanduser())
        output = None if options.output is None else Path(options.output).expanduser()
        if output:
            _check_output(output, saved.path)
        changed = {key: value for key, value in options.data.items() if value is not None}
        method, data = reassemble(saved, changed)
        if options.batch_statistics and data.eval_batch_size < 2:
            raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
        place = place_for(options.trainer.accelerator, options.trainer.devices)

        trained = saved.state.record
        tasks = trained.tasks[: trained.learnt or saved.state.heads]
        data.read_for_testing(tasks)
        _check_images(data, saved.state)
        if saved.state.heads > trained.learnt:
            print(f"Note: saved in the middle of task {trained.learnt + 1}.", file=sys.stderr)

        began = time.monotonic()
        method.to(place.device, memory_format=torch.channels_last)
        rows = score(method, data, len(tasks), place, batch_statistics=options.batch_statistics)
        record = replace(
            trained,
            tasks=tasks,
            split="test",
            matrices={key: [row] for key, row in rows.items()},
            seconds=round(time.monotonic() - began, 3),
            batch_statistics=options.batch_statistics,
        )
        print(summary(record))
        if output:
            record.write(output)
            print(f"\nResults: {output}")


def _check_output(output: Path, checkpoint: Path) -> None:
    if output.is_dir():
        raise InputError(f"--output {output} is a folder; it should name a JSON file.")
    run = RunFolder(checkpoint.resolve().parent.parent)
    own = (run.results, run.config) if run.checkpoint.exists() else ()
    if output.resolve() in (checkpoint.resolve(), *own):
        raise InputError(f"--output {output} would overwrite a file of the run itself.")


def _check_images(data: TaskData, state: RunState) -> None:
    counts = {name: n for task in data.scored_sets for name, n in task.counts().items()}
    missing = [name for name, count in counts.items() if not count]
    if len(missing) == len(counts):
        raise InputError(f"{data.root} has no test images of any class that the model knows.")
    if data.image_size != state.image_size:
        raise InputError(
            f"The images in {data.root} measure {data.image_size}; "
            f"the model learnt from {state.image_size}."
        )
    if missing:
        names = ", ".join(map(repr, missing[:5])) + (", ..." if missing[5:] else "")
        print(f"Note: {len(missing)} classes have no test images: {names}", file=sys.stderr)
