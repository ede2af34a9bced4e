"""`rp2f info`: what a checkpoint holds. It builds no network."""

import json
from typing import Any

from rp2f.atomic import write_atomically
from rp2f.commands.config_files import with_configs_located
from rp2f.commands.outputs import add_checkpoint_arguments, add_output_arguments, output_file
from rp2f.commands.parsing import Parser, parsed
from rp2f.errors import counted
from rp2f.formats.checkpoint import Checkpoint, read_checkpoint


class Info:
    def __init__(self, name: str, description: str, args: list[str]) -> None:
        parser = Parser(prog=f"rp2f {name}", description=description, exit_on_error=False)
        parser.add_argument("-c", "--config", action="config", help="A file with these options.")
        add_checkpoint_arguments(parser)
        add_output_arguments(parser, "A JSON file to write the same to.")
        self.config = parsed(parser, with_configs_located(args))

    def execute(self) -> None:
        facts = _facts(read_checkpoint(self.config.ckpt_path))
        if self.config.output is not None:
            text = json.dumps(facts, indent=2) + "\n"
            write_atomically(output_file(self.config, ".json"), text.encode())
        height, width = facts["input_size"]
        lines = [
            f"Method:   {facts['method']}, with the {facts['readout']} read-out",
            f"Encoder:  {facts['encoder']}",
            f"Input:    {width}x{height}",
            f"Format:   {facts['format']}",
            f"Classes:  {len(facts['classes']):,} in {counted(len(facts['tasks']), 'task')}",
            f"{'task':>6} {'learnt':>9} {'held out':>9}  class",
        ]
        for number, task in enumerate(facts["tasks"], start=1):
            for name in task:
                counts = (facts[key][name] for key in ("classes", "held_out"))
                learnt, held = ("unknown" if count is None else f"{count:,}" for count in counts)
                lines.append(f"{number:>6} {learnt:>9} {held:>9}  {name}")
        for old, new in facts["edits"].items():
            fate = "are left out" if new is None else f"count as {new!r}"
            lines.append(f"Photos that are labelled {old!r} {fate}.")
        print(*(line if line.isprintable() else repr(line)[1:-1] for line in lines), sep="\n")


def _facts(checkpoint: Checkpoint) -> dict[str, Any]:
    about = checkpoint.model
    known = checkpoint.catalogue.with_tasks(about.tasks[: about.learnt or None])
    counts, ledger = known.counts(), known.ledger
    held = ledger.labels[~ledger.learnt].bincount(minlength=len(counts)).tolist()
    edits = {old: known.after_edits(old) for old, _ in about.edits}
    return {
        "classes": counts,
        "held_out": {
            n: None if counts[n] is None else h for n, h in zip(counts, held, strict=True)
        },
        "tasks": known.tasks,
        "edits": {old: new for old, new in edits.items() if old != new},
        "encoder": about.encoder,
        "input_size": about.preprocessing.size,
        "method": about.method,
        "readout": about.readouts[0],
        "format": checkpoint.format,
    }
