"""`rp2f edit`, `merge`, `info` and `export`: the commands that need a model, and no Lightning."""

import io
import json
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any

from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.cli.arguments import (
    PlainParser,
    add_answer_arguments,
    add_output_arguments,
    new_parser,
    open_model,
    output_file,
    parse,
)
from rp2f.config.parser import add_model_arguments, add_trust_argument
from rp2f.console import note
from rp2f.errors import InputError, counted
from rp2f.index.classes import Edit
from rp2f.index.image_index import Use
from rp2f.model.merging import merge_models
from rp2f.model.model import Model
from rp2f.model.onnx_file import to_onnx
from rp2f.model.predictor import Predictor
from rp2f.model.updating import edit, require_changeable
from rp2f.storage.checkpoint import Checkpoint, read_checkpoint
from rp2f.storage.stored_run import StoredRun
from rp2f.training.folder import RunFolder


class _InOrder(Action):
    """Collects all edits in one list, in the order in which they are given."""

    def __call__(self, _: ArgumentParser, found: Namespace, names: Any, flag: Any = None) -> None:
        if flag == "--rename" and names[0] == names[1]:
            raise InputError(f"--rename needs two different names, not {names[0]!r} twice.")
        found.edits = [*found.edits, Edit(names[0], None if flag == "--remove" else names[-1])]


def edit_command(args: list[str]) -> None:
    parser = _deriving_parser("edit")
    help = "A checkpoint, or a run's folder. It is left as it is."
    parser.add_argument("--ckpt_path", required=True, metavar="MODEL", help=help)
    for flag, names, help in (
        ("--rename", ("OLD", "NEW"), "Rename a class. If NEW exists, the two are combined."),
        ("--remove", ("NAME",), "Remove a class."),
        ("--forget", ("NAME",), "Learn photos under this name again, despite an earlier edit."),
    ):
        how: dict[str, Any] = {"dest": "edits", "default": [], "action": _InOrder}
        parser.add_argument(flag, nargs=len(names), metavar=names, help=help, **how)
    if not (options := parser.parse_args(args)).edits:
        raise InputError("Pass --rename OLD NEW, --remove NAME or --forget NAME.")
    saved = StoredRun.read(options.ckpt_path)
    model = Model.open(saved.checkpoint, options.trust)
    require_changeable(model.metadata, saved.checkpoint.path)
    _write(model, [saved], options.run_dir, edit(model, options.edits))


def merge_command(args: list[str]) -> None:
    add = (parser := _deriving_parser("merge")).add_argument
    add("models", nargs="+", metavar="MODEL", help="Checkpoints, or runs' folders.")
    add("--base", metavar="MODEL", help="The model that all of them grew from.")
    add("--images", metavar="DIR", help="Unlabelled photos, to fuse adapted encoders on.")
    options = parser.parse_intermixed_args(args)
    parents = [*map(StoredRun.read, options.models)]
    models = [Model.open(each.checkpoint, options.trust) for each in parents]
    base = options.base and Model.open(read_checkpoint(options.base), options.trust)
    model = merge_models([*zip(options.models, models, strict=True)], base, options.images)
    _write(model, parents, options.run_dir, [f"Merged {len(models)} models."])


def export_command(args: list[str]) -> None:
    add_model_arguments(parser := new_parser("export"))
    add_output_arguments(parser, "The ONNX file to write.", required=True)
    add_answer_arguments(parser)
    parser.add_argument(
        "--batch_size", type=int | None, help="OpenCV 4 needs one for a transformer."
    )
    model = open_model(options := parse(parser, args))
    output = output_file(options, ".onnx")
    predictor = Predictor(model, options.task, options.reject)
    with redirect_stderr(io.StringIO()):  # torch prints whole graphs when it fails
        content = to_onnx(predictor, size := options.batch_size)
    write_atomically(output, content)
    batch = size or "batch"
    height, width = model.method.image_size
    print(
        f"Wrote {output}\n"
        f"  input   images: float32 [{batch}, 3, {height}, {width}], RGB from 0 to 1\n"
        f"  output  probabilities: [{batch}, {len(predictor.choices)}], "
        "in the order of `classes` in the file's metadata"
    )
    if own := predictor.familiarity:
        print(f"  output  familiarity: [{batch}]; below {own.threshold:.4f}, it is none of them")
    note(*predictor.caveats)


def info_command(args: list[str]) -> None:
    """Print what a checkpoint holds, without building its network."""
    add_model_arguments(parser := new_parser("info"))
    add_output_arguments(parser, "A JSON file to write the same to.")
    options = parse(parser, args)
    facts = _facts(checkpoint := read_checkpoint(options.ckpt_path))
    if options.output is not None:
        text = json.dumps(facts, indent=2) + "\n"
        write_atomically(output_file(options, ".json"), text.encode())
    height, width = facts["input_size"]
    photos = counted(sum(filter(None, facts["trained"].values())), "recorded photo")
    part = "the encoder" if checkpoint.model.can_subtract_images else "the encoder or its heads"
    lines = [
        f"Method:   {facts['method']}, with the {facts['readout']} read-out",
        f"Encoder:  {facts['encoder']}",
        f"Input:    {width}x{height}",
        f"Format:   {facts['format']}",
        f"Classes:  {len(facts['classes']):,} in {counted(len(facts['tasks']), 'task')}",
        f"Trained:  {part}, on {photos}",
        f"{'task':>6} {'learnt':>9} {'held out':>9} {'trained':>9}  class",
    ]
    for number, task in enumerate(facts["tasks"], start=1):
        for name in task:
            counts = (facts[key][name] for key in ("classes", "held_out", "trained"))
            learnt, held, trained = (
                "unknown" if count is None else f"{count:,}" for count in counts
            )
            lines.append(f"{number:>6} {learnt:>9} {held:>9} {trained:>9}  {name}")
    for old, new in facts["edits"].items():
        fate = "are left out" if new is None else f"count as {new!r}"
        lines.append(f"Photos that are labelled {old!r} {fate}.")
    print(*(line if line.isprintable() else repr(line)[1:-1] for line in lines), sep="\n")


def _facts(checkpoint: Checkpoint) -> dict[str, Any]:
    metadata = checkpoint.model
    known = checkpoint.registry.with_tasks(metadata.tasks[: metadata.learnt or None])
    counts, index = known.counts(), known.index

    def per_class(chosen: Tensor) -> dict[str, int | None]:
        found = index.labels[chosen].bincount(minlength=len(counts)).tolist()
        return {n: None if counts[n] is None else own for n, own in zip(counts, found, strict=True)}

    edits = {old: known.after_edits(old) for old, _ in metadata.edits}
    return {
        "classes": counts,
        "held_out": per_class(~index.trainable),
        "trained": per_class(index.uses == Use.IN_WEIGHTS),
        "tasks": known.tasks,
        "edits": {old: new for old, new in edits.items() if old != new},
        "encoder": metadata.encoder,
        "input_size": metadata.preprocessing.size,
        "method": metadata.method,
        "readout": metadata.readouts[0],
        "format": checkpoint.format,
    }


def _deriving_parser(command: str) -> PlainParser:
    parser = PlainParser(command)
    parser.add_argument(
        "--run_dir", required=True, metavar="DIR", help="A new folder for the result."
    )
    add_trust_argument(parser)
    return parser


def _write(model: Model, parents: Sequence[StoredRun], run_dir: str, report: Sequence[str]) -> None:
    (folder := RunFolder(run_dir)).write_model(model, parents)
    print(*report, f"The model has {counted(len(model.classes), 'class')}.", sep="\n")
    print(f"Checkpoint: {folder.checkpoint}")
