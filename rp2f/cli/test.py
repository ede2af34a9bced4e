"""`rp2f test`: score a checkpoint on the test images."""

from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from rp2f.atomic import write_atomically
from rp2f.cli.arguments import (
    add_device_arguments,
    add_output_arguments,
    new_parser,
    open_model,
    output_file,
    parse,
)
from rp2f.config.parser import add_columns_argument, add_model_arguments, add_switch
from rp2f.data.module import TaskDataModule
from rp2f.errors import require_range
from rp2f.model.predictor import MAX_TOP_K
from rp2f.reports.mistakes import mistakes_page
from rp2f.results.metrics import Answer, top_accuracy
from rp2f.results.record import SCORED, Record
from rp2f.results.summary import accuracy, summary, user_data_summary
from rp2f.storage.results import write_results
from rp2f.storage.stored_run import StoredRun
from rp2f.training.evaluation import evaluate


def test_command(args: list[str]) -> None:
    add = (parser := new_parser("test")).add_argument
    add_model_arguments(parser)
    add_output_arguments(parser, "A file for the results: FILE.json, or a page FILE.html.")
    add("--data.root", type=str | None, help="Class folders, a CSV file, or the moved data.")
    add_columns_argument(parser)
    add("--data.images", type=str | None, help="The folder that holds a CSV file's images.")
    case = "Take `A` and `a` for two classes. Null does as the model does."
    add("--data.case_sensitive", type=bool | None, help=case)
    add("--top_k", type=int, default=1, help="Also count the label among this many answers.")
    add("--data.skip_broken", type=bool | None, help="Leave out images that cannot be read.")
    add("--data.eval_batch_size", type=int | None, help="Images that are scored at once.")
    add_switch(
        parser,
        "--batch_statistics",
        "Normalise each test batch by its own statistics, as the RP2F authors do. "
        "An image's prediction then depends on the rest of its batch.",
    )
    add_device_arguments(parser)
    options = parse(parser, args)
    saved = StoredRun.read(options.ckpt_path)
    model = open_model(options, saved.checkpoint)
    roots = [options.data.root, options.data.images]
    roots += [source.root for source in saved.sources if source.dataset != "digits"]
    inputs = [Path(root).expanduser() for root in roots if root]
    is_page = str(options.output).lower().endswith((".html", ".htm"))
    suffix = ".html" if is_page else ".json"
    output = None if options.output is None else output_file(options, suffix, inputs)
    require_range("top_k", options.top_k, at_least=1, at_most=MAX_TOP_K)
    given = {key: value for key, value in options.data.items() if value is not None}
    stored = {"eval_batch_size": saved.settings["data"]["eval_batch_size"]}
    stored["skip_broken"] = bool(saved.settings["data"].get("skip_broken"))
    root = Path(given["root"]).expanduser() if "root" in given else None
    how = options.trainer.as_dict() | {"batch_statistics": options.batch_statistics}
    scores, data = evaluate(model, root, stored | given, saved.sources, **how)
    record = scores.record
    if run := saved.checkpoint.run:
        of_training = ("finished", "stored_numbers", "singular_values", "unrelated", "analyses")
        of_inputs = ("inputs", "releases", "revisions")
        record = replace(record, **{k: vars(run.record)[k] for k in of_training + of_inputs})
    record.config = saved.settings
    record.inputs = (record.inputs or {}) | {SCORED: data.fingerprint(data.scored)}
    whole = data.options.is_public and record.acc("class_il") is not None
    print(f"{summary(record)}\n\n{accuracy(record)}" if whole else user_data_summary(record))
    if (top_k := options.top_k) > 1:
        print(f"Top-{top_k} accuracy: {top_accuracy(scores.answers, top_k):.1f}%")
    if output and is_page:
        page = _page(data, scores.answers, record, top_k)
        write_atomically(output, page.encode(errors="replace"))
    elif output:
        write_results(output, record, classes=scores.classes)
    if output:
        print(f"\nResults: {output}")


def _page(data: TaskDataModule, answers: list[Answer], record: Record, top_k: int) -> str:
    def picture(answer: Answer) -> tuple[str, Image.Image]:
        image = data.scored_set(answer.task).take(torch.tensor([answer.row]))
        return image.names[0], Image.fromarray(image.images[0].numpy())

    notes = [accuracy(record), *data.reader.notes()]
    if record.batch_statistics:
        notes.append("Scored with each test batch's statistics: answers depend on their batch.")
    return mistakes_page(data.registry.classes, answers, picture, top_k, notes)
