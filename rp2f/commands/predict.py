"""`rp2f predict`: label images, as CSV."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.announce import tell_notes
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_output_arguments,
    add_switch,
    open_checkpoint,
    output_file,
)
from rp2f.commands.parser import Command
from rp2f.data.listing import files_under
from rp2f.data.reader import Reader
from rp2f.errors import InputError, RunError
from rp2f.inference.network import Network
from rp2f.results.cells import as_csv, looks_like_formula
from rp2f.training.trainers import place_for


class Predict(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add_checkpoint_arguments(parser)
        add("--images", type=str, required=True, help="An image, or a folder to search.")
        add("--task", type=int | None, help="Choose among this task's classes, not among all.")
        add("--batch_size", type=int, default=32, help="It changes only speed and memory.")
        add_output_arguments(parser, "A CSV file to write instead of standard output.")
        skipping = "Succeed even if some images cannot be read. They get no row either way."
        add_switch(parser, "--skip_broken", skipping)
        add("--trainer.accelerator", type=str, default="auto", help="As in Lightning.")
        add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")

    def execute(self) -> None:
        options = self.config
        saved, source = open_checkpoint(options), Path(options.images).expanduser()
        output = None if options.output is None else output_file(options, ".csv", [source])
        if not source.exists():
            raise InputError(f"--images {source} does not exist.")
        files = list(files_under(source)) if source.is_dir() else [str(source)]
        place = place_for(options.trainer.accelerator, options.trainer.devices)
        network = Network(saved, place.device)
        reader, paths = Reader(network.preprocessing, options.skip_broken), []

        def images() -> Iterator[np.ndarray]:
            for path, (image, _), _ in reader.decoded(files, "Predicting"):
                paths.append(f".{os.sep}{path}" if looks_like_formula(path) else path)
                yield image

        predictions = list(network.predict(images(), options.task, options.batch_size))
        if predictions:
            rows = [
                (path, answer.task, answer.label, f"{answer.confidence:.4f}")
                for path, answer in zip(paths, predictions, strict=True)
            ]
            table = as_csv([("path", "task", "label", "confidence"), *rows])
            if output:
                write_atomically(output, table.encode(errors="backslashreplace"))
                print(f"Wrote {len(rows):,} predictions to {output}", file=sys.stderr)
            else:
                _print_whole(table)
        reader.refuse_broken("--skip_broken")
        if not predictions:
            raise InputError(" ".join([f"There is no image in {source}.", *reader.notes()]))
        tell_notes(reader)


def _print_whole(table: str) -> None:
    try:
        print(table, end="", flush=True)
    except OSError as error:
        raise RunError(
            f"Cannot write to standard output: {error.strerror}. The table there is cut short."
        ) from error
