"""`rp2f predict`: label images, as CSV."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jsonargparse import ActionYesNo
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.announce import tell_notes
from rp2f.commands.outputs import open_checkpoint, output_file
from rp2f.commands.parser import Command
from rp2f.data.layout import files_under
from rp2f.data.reader import Reader
from rp2f.errors import InputError
from rp2f.inference.network import Network
from rp2f.results.cells import as_csv, looks_like_formula
from rp2f.training.trainers import place_for


class Predict(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--ckpt_path", type=str, required=True, help="A run's checkpoints/last.ckpt.")
        add("--images", type=str, required=True, help="An image, or a folder to search.")
        add("--task", type=int | None, help="Choose among this task's classes, not among all.")
        add("--batch_size", type=int, default=32, help="It changes only speed and memory.")
        add("--output", type=str | None, help="A CSV file to write instead of standard output.")
        add(
            "--skip_broken",
            action=ActionYesNo,
            nargs="?",
            default=False,
            help="Succeed even if some images cannot be read. They get no row either way.",
        )
        add("--trainer.accelerator", type=str, default="auto", help="As in Lightning.")
        add("--trainer.devices", type=list[int] | int, default=1, help="The first one is used.")

    def execute(self) -> None:
        options = self.config
        saved = open_checkpoint(options.ckpt_path)
        output = None if options.output is None else output_file(options.output, saved.path)
        source = Path(options.images).expanduser()
        if not source.exists():
            raise InputError(f"--images {source} does not exist.")
        files = list(files_under(source)) if source.is_dir() else [str(source)]
        place = place_for(options.trainer.accelerator, options.trainer.devices)
        network = Network(saved, place.device)
        reader, paths = Reader(network.preprocessing, options.skip_broken), []

        def images() -> Iterator[np.ndarray]:
            for path, image in reader.decoded(files, "Predicting"):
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
                print(table, end="", flush=True)
        reader.refuse_broken("--skip_broken")
        if not predictions:
            raise InputError(" ".join([f"There is no image in {source}.", *reader.notes()]))
        tell_notes(reader)
