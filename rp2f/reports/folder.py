"""A report's folder, which is refreshed as a whole or not at all."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from rp2f.atomic import write_together
from rp2f.errors import InputError, first_few

PAGE = "report.html"
TABLES = ("tables.md", "tables.csv", "tables.tex")


def write_report(
    folder: Path, files: Mapping[str, bytes], inputs: Collection[Path], *, overwrite: bool
) -> None:
    """Replace an earlier report, with those of its figures that are drawn no more."""
    own, read = _earlier_report(folder), {path.resolve() for path in inputs}
    there = [folder / name for name in files if os.path.lexists(folder / name)]
    if kept := [str(path) for path in there if path.is_dir() or path.resolve() in read]:
        raise InputError(f"--output would overwrite an input or a folder: {first_few(kept)}.")
    if not overwrite and (foreign := [path.name for path in there if path.name not in own]):
        raise InputError(
            f"--output {folder} has files that no report wrote: {first_few(foreign)}. "
            "Pass --overwrite true to replace them."
        )
    write_together({folder / name: content for name, content in files.items()})
    for name in own - files.keys():
        (folder / name).unlink(missing_ok=True)


def _earlier_report(folder: Path) -> set[str]:
    """The files that belong to the page in this folder, if that is a report's."""
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    if b"<title>rp2f report</title>" not in page:
        return set()
    figures = re.findall(rb"<code>([a-z0-9_-]+)\.pdf</code>", page)
    return {PAGE, *TABLES, *(f"{n.decode()}.{kind}" for n in figures for kind in ("png", "pdf"))}
