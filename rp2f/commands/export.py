"""`rp2f export`: write a model as one ONNX file."""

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
from rp2f.errors import note, require_range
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
        if (size := self.config.batch_size) is not None:
            require_range("batch_size", size, at_least=1, at_most=1024)
        predictor = Predictor(model, self.config.task, self.config.reject)
        write_atomically(output, to_onnx(predictor, size))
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
