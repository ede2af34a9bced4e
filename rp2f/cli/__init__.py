"""The `rp2f` command: parse, call the library, print. Each subcommand is imported when it runs."""

import argparse
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from rp2f.errors import RunError

COMMANDS = {
    "fit": "Learn a protocol's tasks one after another, or continue doing so.",
    "test": "Score a checkpoint on the test images.",
    "learn": "Teach a model new classes, more photos or corrections, without the old images.",
    "edit": "Rename, combine or remove a model's classes.",
    "merge": "Join models that were taught apart from the same encoder.",
    "info": "Show a model's classes, encoder and method.",
    "predict": "Label images, as CSV.",
    "export": "Write a checkpoint's model as one ONNX file.",
    "rescore": "Fit and score other read-outs on a run that kept its tasks, without training.",
    "sweep": "Run a study's variants with each of its seeds, or continue doing so.",
    "report": "Turn finished runs into tables and figures.",
}
# Commands that share a module. Each of the others has one of its own name.
_MODULES = {"learn": "fit", "rescore": "fit"} | dict.fromkeys(
    ("edit", "merge", "info", "export"), "models"
)


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    args = list(sys.argv[1:] if args is None else args)
    name = _command_name(args[:1] or ["--help"])
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        # Page faults otherwise take much of the time that a large batch needs on a CPU.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    warnings.filterwarnings("ignore", module="PIL")  # about metadata and size, not pixels
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        command = getattr(_imported(f"rp2f.cli.{_MODULES.get(name, name)}"), f"{name}_command")
        with _checked_output():
            command(args[1:])
    except (RunError, OSError) as error:
        print(f"rp2f {name}: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        print(f"rp2f {name}: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


@contextmanager
def _checked_output() -> Iterator[None]:
    """Replace standard output by a stream that reports failed writes and can encode any name.

    Under PYTHONUNBUFFERED, Python's own takes a write that a full disk cut short for a success.
    """
    if (own := sys.__stdout__) is None or sys.stdout is not own:
        yield
        return
    own.flush()
    stream = open(own.fileno(), "w", 1, own.encoding, "backslashreplace", closefd=False)  # noqa: SIM115
    try:
        with redirect_stdout(stream):
            yield
        stream.flush()
    finally:
        with suppress(OSError):  # it has been raised once already
            stream.close()


def _imported(name: str) -> ModuleType:
    """Import a module without collecting garbage, which would take a third of the start-up."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return import_module(name)


def _command_name(args: list[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="rp2f",
        description="Teach an image classifier new tasks without the old images.",
        epilog="Try: rp2f fit --config digits.yaml. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"rp2f {version('rp2f')}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, description in COMMANDS.items():
        commands.add_parser(name, help=description)
    return parser.parse_args(args).command
