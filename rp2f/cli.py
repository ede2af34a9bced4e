"""The `rp2f` command. A subcommand, and torch with it, is imported only when it runs."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from rp2f.errors import RunError

COMMANDS = {
    "fit": "Learn a protocol's tasks one after another, or continue doing so.",
    "test": "Score a checkpoint on the test images.",
    "learn": "Teach a checkpoint the classes in a new folder, without the old images.",
    "predict": "Label images, as CSV.",
    "export": "Write a checkpoint's model as one ONNX file.",
    "sweep": "Run a study's variants with each of its seeds, or continue doing so.",
    "report": "Turn finished runs into tables and figures.",
}


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    args = list(sys.argv[1:] if args is None else args)
    name = _command_name(args[:1] or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be one that it cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        # Page faults otherwise take much of the time that a large batch needs on a CPU.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        command = getattr(_imported(f"rp2f.commands.{name}"), name.capitalize())
        command(name, COMMANDS[name], args[1:]).execute()
    except (RunError, OSError) as error:
        print(f"rp2f {name}: {error}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except KeyboardInterrupt:
        print(f"rp2f {name}: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _imported(name: str) -> ModuleType:
    """Searching the libraries' objects for garbage would take a third of the start-up time."""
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
