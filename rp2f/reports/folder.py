"""Write a report's folder. An earlier report there is replaced as a whole or not at all."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from rp2f.atomic import write_together
from rp2f.errors import InputError, first_few
from rp2f.reports import figures, markup
from rp2f.reports.grouping import Protocol
from rp2f.reports.page import render
from rp2f.reports.tables import Table

PAGE = "report.html"
_TABLES = ("tables.md", "tables.csv", "tables.tex")


def report_files(
    protocols: Sequence[Protocol], tables: Sequence[Table], left_out: Sequence[str]
) -> dict[str, bytes]:
    """Return the content of each file of a report, by its name."""
    texts = (markup.markdown(tables, left_out), markup.csv(tables), markup.latex(tables))
    files = {name: text.encode() for name, text in zip(_TABLES, texts, strict=True)}
    pictures = figures.draw_all(protocols)
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    page = render("report.html", tables=tables, pictures=pictures, left_out=left_out)
    return files | {PAGE: page.encode()}


def write_report(
    folder: Path, files: dict[str, bytes], inputs: Collection[Path], *, overwrite: bool
) -> None:
    """Write the files, and delete the figures of an earlier report that are no longer drawn."""
    earlier, read = _earlier_report(folder), {path.resolve() for path in inputs}
    existing = [folder / name for name in files if os.path.lexists(folder / name)]
    if protected := [str(path) for path in existing if path.is_dir() or path.resolve() in read]:
        raise InputError(f"--output would overwrite an input or a folder: {first_few(protected)}.")
    if not overwrite and (foreign := [path.name for path in existing if path.name not in earlier]):
        raise InputError(
            f"--output {folder} has files that are not from an earlier report: "
            f"{first_few(foreign)}. Pass --overwrite true to replace them."
        )
    write_together({folder / name: content for name, content in files.items()})
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)


def _earlier_report(folder: Path) -> set[str]:
    """Return the names of the files of the report in this folder, if its page is there."""
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    if b"<title>rp2f report</title>" not in page:
        return set()
    names = re.findall(rb"<code>([a-z0-9_-]+)\.pdf</code>", page)
    return {PAGE, *_TABLES, *(f"{n.decode()}.{kind}" for n in names for kind in ("png", "pdf"))}
