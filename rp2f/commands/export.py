"""`rp2f export`: write a model as one ONNX file."""

import io
from contextlib import redirect_stderr

from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.base import Command
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_output_arguments,
    add_reject_argument,
    open_model,
    output_file,
)
from rp2f.console import note
from rp2f.model.onnx_file import to_onnx
from rp2f.model.predictor import Predictor


class Export(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "The ONNX file to write.", required=True)
        add = parser.add_argument
        add("--task", type=int | None, help="Choose among this task's classes, not among all.")
        add_reject_argument(parser)
        add("--batch_size", type=int | None, help="Fix it, as OpenCV 4 needs for a transformer.")

    def execute(self) -> None:
        model = open_model(self.config)
        output = output_file(self.config, ".onnx")
        predictor = Predictor(model, self.config.task, self.config.reject)
        with redirect_stderr(io.StringIO()):  # torch prints whole graphs when it fails
            content = to_onnx(predictor, size := self.config.batch_size)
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
            print(
                f"  output  familiarity: [{batch}]; below {own.threshold:.4f}, it is none of them"
            )
        note(*predictor.caveats)
