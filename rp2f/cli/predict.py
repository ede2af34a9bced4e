"""`rp2f predict`: label images, as CSV. It avoids Lightning, which is slow to import."""

import os
import sys
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from jsonargparse import Namespace

from rp2f.atomic import write_atomically
from rp2f.cli.arguments import (
    add_answer_arguments,
    add_device_arguments,
    add_output_arguments,
    new_parser,
    open_model,
    output_file,
    parse,
)
from rp2f.config.parser import add_model_arguments, add_switch
from rp2f.console import note
from rp2f.errors import InputError, RunError
from rp2f.images.folders import files_under
from rp2f.index.reader import ImageReader
from rp2f.model.predictor import Prediction, Predictor
from rp2f.results.csv_text import as_csv, looks_like_formula


def predict_command(args: list[str]) -> None:
    add = (parser := new_parser("predict")).add_argument
    add_model_arguments(parser)
    add("--images", type=str, required=True, help="An image, or a folder to search.")
    add("--top_k", type=int, default=1, help="How many classes to name, the likeliest first.")
    add_answer_arguments(parser)
    add("--batch_size", type=int, default=32, help="It changes only speed and memory.")
    add_output_arguments(parser, "A CSV file to write instead of standard output.")
    skipping = "Succeed even if some images cannot be read. They get no row either way."
    add_switch(parser, "--skip_broken", skipping)
    add_device_arguments(parser)
    options = parse(parser, args)
    model, source = open_model(options), Path(options.images).expanduser()
    output = None if options.output is None else output_file(options, ".csv", [source])
    if not source.exists():
        raise InputError(f"--images {source} does not exist.")
    files = list(files_under(source)) if source.is_dir() else [str(source)]
    model.to(_device(options.trainer))
    reader, paths = ImageReader(model.metadata.preprocessing, options.skip_broken), []

    def images() -> Iterator[np.ndarray]:
        for position, (image, _), _ in reader.decoded(files, "Predicting"):
            path = files[position]
            paths.append(f".{os.sep}{path}" if looks_like_formula(path) else path)
            yield image

    predictor = Predictor(model, options.task, options.reject)
    predictions = predictor.classify(images(), options.batch_size, options.top_k)
    if predictions:
        rows = [_row(*pair, options.top_k) for pair in zip(paths, predictions, strict=True)]
        table = as_csv([rows[0].keys(), *(row.values() for row in rows)])
        if output:  # with a byte-order mark, without which spreadsheets garble accents
            write_atomically(output, table.encode("utf-8-sig", "backslashreplace"))
            print(f"Wrote {len(rows):,} predictions to {output}", file=sys.stderr)
        else:
            _print_whole(table)
    reader.refuse_broken("--skip_broken")
    if not predictions:
        raise InputError(" ".join([f"There is no image in {source}.", *reader.notes()]))
    note(*reader.notes(), *predictor.caveats)


def _row(path: str, answer: Prediction, top_k: int) -> dict[str, object]:
    """Return an image's cells. Those beyond the model's last class are empty."""
    row = {"path": path, "task": answer.task, "label": answer.label or ""}
    row["confidence"] = f"{answer.confidence:.4f}"
    for rank, other in zip_longest(range(2, top_k + 1), answer.others):
        row[f"label_{rank}"] = other.label if other else ""
        row[f"confidence_{rank}"] = f"{other.confidence:.4f}" if other else ""
    familiar = answer.familiarity
    return row if familiar is None else row | {"familiarity": f"{familiar:.6f}"}


def _device(options: Namespace) -> torch.device:
    usable = ("cpu",) if torch.cuda.is_available() else ("cpu", "auto")
    if options.accelerator in usable and options.devices == 1:
        return torch.device("cpu")
    from rp2f.training.trainers import trainer_on_first

    return trainer_on_first(options.accelerator, options.devices).strategy.root_device


def _print_whole(table: str) -> None:
    if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
        # Windows would write a redirected table in its local code page.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        print(table, end="", flush=True)
    except OSError as error:
        raise RunError(
            f"Cannot write to standard output: {error.strerror}. The table there is cut short."
        ) from error
