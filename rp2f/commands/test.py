"""`rp2f test`: score a checkpoint on the test images."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from rp2f.commands.base import Command
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_device_arguments,
    add_output_arguments,
    add_switch,
    open_model,
    output_file,
)
from rp2f.data.module import Process, TaskData
from rp2f.errors import InputError
from rp2f.formats.results import write_results
from rp2f.options.data import DataOptions
from rp2f.options.settings import require_ranges
from rp2f.results.inputs import SCORED
from rp2f.results.record import Record
from rp2f.results.tables import summary
from rp2f.training import announce
from rp2f.training.folder import Saved
from rp2f.training.scoring import AccuracyMatrices, Scoring
from rp2f.training.trainers import trainer_on_first


class Test(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "A JSON file to write the results to.")
        add("--data.root", type=str | None, help="Class folders to score, or the moved data.")
        add("--data.skip_broken", type=bool | None, help="Leave out images that cannot be read.")
        add("--data.eval_batch_size", type=int | None, help="Images that are scored at once.")
        add_switch(
            parser,
            "--batch_statistics",
            "Normalise each test batch by its own statistics, as the RP2F authors do. "
            "An image's prediction then depends on the rest of its batch.",
        )
        add_device_arguments(parser)

    def execute(self) -> None:
        options, saved = self.config, Saved.read(Path(self.config.ckpt_path).expanduser())
        model = open_model(options, saved.checkpoint)
        roots = [options.data.root, *(o.root for o in saved.origins if o.dataset != "digits")]
        inputs = [Path(root).expanduser() for root in roots if root]
        output = None if options.output is None else output_file(options, ".json", inputs)
        about, seed = model.description, saved.settings["seed_everything"]
        record = Record.blank(about.method, seed, model.tasks, "test", about.readouts)
        trainer = trainer_on_first(
            options.trainer.accelerator, options.trainer.devices, AccuracyMatrices(record)
        )
        data = self._images(saved, model.tasks)

        began, process = time.monotonic(), Process(trainer.strategy.root_device)
        Scoring(model, data, process, batch_statistics=options.batch_statistics).run(trainer)
        if run := saved.checkpoint.run:
            own: dict[str, Any] = {"readouts": record.readouts, "scored": record.scored}
            record = replace(run.record, split="test", tasks=model.tasks, **own)
        record.config, record.seconds = saved.settings, round(time.monotonic() - began, 3)
        record.inputs = (record.inputs or {}) | {SCORED: data.scored_fingerprint()}
        record.batch_statistics = options.batch_statistics
        announce.lost(data.reader)
        print(summary(record))
        if output:
            write_results(output, record)
            print(f"\nResults: {output}")

    def _images(self, saved: Saved, tasks: list[list[str]]) -> TaskData:
        was, given = saved.settings["data"], self.config.data
        own = {
            "skip_broken": bool(was.get("skip_broken")),
            "eval_batch_size": was["eval_batch_size"],
        }
        own |= {key: value for key, value in given.items() if value is not None}
        require_ranges({"data": own})
        if self.config.batch_statistics and own["eval_batch_size"] < 2:
            raise InputError("batch_statistics needs a data.eval_batch_size of at least 2.")
        data = TaskData(DataOptions(saved.origins[-1].dataset, **own))
        data.prepare_like(saved.checkpoint.model.preprocessing)
        if given.root is None:
            data.read_for_testing(tasks, saved.origins)
        else:
            # The checkpoint chooses the data set, so none is put among a user's files.
            data.reader.may_download = not any(data.root.glob("*"))
            data.read_for_testing_in(data.root, tasks, saved.origins)
        if not any(data.scored_sets):
            reason = "There are no test images of any class that the model knows."
            raise InputError(" ".join([reason, *data.reader.notes(), "Set --data.root."]))
        announce.gaps(data)
        return data
