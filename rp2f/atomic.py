"""Writing files so that a crash or a full disk leaves the previous versions whole."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rp2f.errors import RunError


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    write_together({path: content})


def write_together(files: Mapping[Path, bytes | memoryview]) -> None:
    """Write siblings and force them to disk. Only then rename them, which needs no more room."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in files}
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
