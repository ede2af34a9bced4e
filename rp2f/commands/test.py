"""`rp2f test`: score a checkpoint on the test images."""

import time
from dataclasses import replace
from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.announce import announce_gaps, announce_lost
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_output_arguments,
    add_switch,
    open_checkpoint,
    output_file,
)
from rp2f.commands.parser import Command
from rp2f.errors import InputError
from rp2f.networks.backbone import channels_last
from rp2f.results.inputs import SCORED
from rp2f.results.tables import summary
from rp2f.training.experiment import reassemble
from rp2f.training.scoring import score
from rp2f.training.trainers import place_for


class Test(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "A JSON file to write the results to.")
        add("--data.root", type=str | None, help="Class folders to score, or the moved data.")
        add("--data.skip_broken", type=bool | None, help="Leave out images that cannot be read.")
        add(
            "--data.eval_batch_size",
            type=int | None,
            help="Images that are scored at once.",
        )
        add_switch(
            parser,
            "--batch_statistics",
            "Normalise each test batch by its own statistics, as the RP2F authors do. "
            "An image's prediction then depends on the rest of its batch.",
        )
        add("--trainer.accelerator", type=str, default="auto", help="As in Lightning.")
        add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")

    def execute(self) -> None:
        options = self.config
        saved = open_checkpoint(options)
        tasks, origins = saved.tasks, saved.state.origins
        roots = [options.data.root, *(o.root for o in origins if o.dataset != "digits")]
        inputs = [Path(root).expanduser() for root in roots if root]
        output = None if options.output is None else output_file(options, ".json", inputs)
        changed = {key: value for key, value in options.data.items() if value is not None}
        method, data = reassemble(saved, changed)
        if options.batch_statistics and data.eval_batch_size < 2:
            raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
        place = place_for(options.trainer.accelerator, options.trainer.devices)

        if options.data.root is None:
            data.read_for_testing(tasks, origins)
        else:
            # The checkpoint chooses the data set, so none is put among a user's files.
            data.reader.may_download = not any(data.root.glob("*"))
            data.read_for_testing_in(data.root, tasks, origins)
        if not any(data.scored_sets):
            reason = "There are no test images of any class that the model knows."
            raise InputError(" ".join([reason, *data.reader.notes(), "Set --data.root."]))
        announce_gaps(data)

        began = time.monotonic()
        channels_last(method.to(place.device))
        rows, counts = score(
            method, data, len(tasks), place, batch_statistics=options.batch_statistics
        )
        record = replace(
            saved.state.record,
            tasks=tasks,
            split="test",
            matrices={key: [row] for key, row in rows.items()},
            scored=[counts],
            inputs=(saved.state.record.inputs or {}) | {SCORED: data.scored_fingerprint()},
            seconds=round(time.monotonic() - began, 3),
            batch_statistics=options.batch_statistics,
        )
        announce_lost(data.reader)
        print(summary(record))
        if output:
            record.write(output)
            print(f"\nResults: {output}")
