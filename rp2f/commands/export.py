"""`rp2f export`: write a model as one ONNX file."""

from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.base import Command
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_output_arguments,
    open_model,
    output_file,
)
from rp2f.model.onnx_file import to_onnx


class Export(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "The ONNX file to write.", required=True)
        add = parser.add_argument
        add("--task", type=int | None, help="Choose among this task's classes, not among all.")

    def execute(self) -> None:
        model, task = open_model(self.config), self.config.task
        output = output_file(self.config, ".onnx")
        write_atomically(output, to_onnx(model, task))
        height, width = model.method.image_size
        print(
            f"Wrote {output}\n"
            f"  input   images: float32 [batch, 3, {height}, {width}], RGB from 0 to 1\n"
            f"  output  probabilities: [batch, {len(model.choices(task))}], "
            "in the order of `classes` in the file's metadata"
        )
