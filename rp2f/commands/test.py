"""`rp2f test`: score a checkpoint on the test images."""

import time
from dataclasses import replace

import torch
from jsonargparse import ActionYesNo
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.announce import announce_gaps
from rp2f.commands.outputs import open_checkpoint, output_file
from rp2f.commands.parser import Command
from rp2f.errors import InputError
from rp2f.results.tables import summary
from rp2f.training.experiment import reassemble
from rp2f.training.scoring import score
from rp2f.training.trainers import place_for


class Test(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--ckpt_path", type=str, required=True, help="A run's checkpoints/last.ckpt.")
        add("--output", type=str | None, help="A JSON file to write the results to.")
        add("--data.root", type=str | None, help="Class folders to score, or the moved data.")
        add("--data.skip_broken", type=bool | None, help="Leave out images that cannot be read.")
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
        saved = open_checkpoint(options.ckpt_path)
        output = None if options.output is None else output_file(options.output, saved.path)
        changed = {key: value for key, value in options.data.items() if value is not None}
        method, data = reassemble(saved, changed)
        if options.batch_statistics and data.eval_batch_size < 2:
            raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
        place = place_for(options.trainer.accelerator, options.trainer.devices)

        tasks, origins = saved.tasks, saved.state.origins
        if options.data.root is None:
            data.read_for_testing(tasks, origins, may_download=True)
        else:
            data.read_for_testing_in(data.root, tasks, origins)
        if not any(data.scored_sets):
            reason = "There are no test images of any class that the model knows."
            raise InputError(" ".join([reason, *data.reader.notes(), "Set --data.root."]))
        announce_gaps(data)

        began = time.monotonic()
        method.to(place.device).to(memory_format=torch.channels_last)
        rows = score(method, data, len(tasks), place, batch_statistics=options.batch_statistics)
        record = replace(
            saved.state.record,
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
