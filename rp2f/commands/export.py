"""`rp2f export`: write a model as one ONNX file."""

from lightning.pytorch.cli import LightningArgumentParser

from rp2f.atomic import write_atomically
from rp2f.commands.outputs import (
    add_checkpoint_arguments,
    add_output_arguments,
    open_checkpoint,
    output_file,
)
from rp2f.commands.parser import Command
from rp2f.inference.network import Network
from rp2f.inference.onnx_file import to_onnx


class Export(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "The ONNX file to write.", required=True)
        add = parser.add_argument
        add("--task", type=int | None, help="Choose among this task's classes, not among all.")

    def execute(self) -> None:
        saved = open_checkpoint(self.config)
        output = output_file(self.config, ".onnx")
        network, task = Network(saved), self.config.task
        write_atomically(output, to_onnx(network, task))
        assert network.preprocessing.size is not None
        height, width = network.preprocessing.size
        print(
            f"Wrote {output}\n"
            f"  input   images: float32 [batch, 3, {height}, {width}], RGB from 0 to 1\n"
            f"  output  probabilities: [batch, {len(network.choices(task))}], "
            "in the order of `classes` in the file's metadata"
        )
