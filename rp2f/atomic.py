"""Writing a file so that a crash or a full disk leaves the previous version whole."""

import os
from pathlib import Path

from rp2f.errors import RunError


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write a sibling, force it to disk and rename it, which is atomic in one file system."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror}. Any earlier version is intact."
        ) from error
