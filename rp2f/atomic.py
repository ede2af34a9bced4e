"""Writing files so that a crash or a full disk leaves the previous versions whole."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from rp2f.errors import RunError

_PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | memoryview]) -> None:
    """Write temporary files and force them to disk. Only then rename them, which needs no room.

    Each temporary file has a unique name, so processes can write to one path at the same time.
    """
    partials = {path: path.with_name(f".{uuid4().hex}{_PARTIAL}") for path in files}
    outcome = "Any earlier version is intact."
    try:
        for path, partial in partials.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
            outcome = f"{path.parent} now has old and new files."
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. {outcome}") from error
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left behind, in a folder to which no other process is writing."""
    for partial in folder.glob(f".*{_PARTIAL}"):
        partial.unlink()
