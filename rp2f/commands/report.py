"""`rp2f report`: tables and figures from `results.json` files, without torch."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rp2f.atomic import write_atomically
from rp2f.errors import InputError, counted
from rp2f.reports import markup
from rp2f.reports.finding import find_runs
from rp2f.reports.grouping import Protocol, group, printable
from rp2f.reports.tables import Table, average_table, protocol_table


class Report:
    def __init__(self, name: str, description: str, args: list[str]) -> None:
        parser = argparse.ArgumentParser(f"rp2f {name}", description=description)
        add = parser.add_argument
        add("places", nargs="+", metavar="DIR", help="Runs, or folders with runs at any depth.")
        add("--output", metavar="DIR", help="Write Markdown, CSV, LaTeX, figures and HTML here.")
        add("--average", action="store_true", help="Add a table that averages over the data sets.")
        self.options = parser.parse_intermixed_args(args)

    def execute(self) -> None:
        options = self.options
        output = None if options.output is None else Path(options.output).expanduser()
        if output and output.exists() and not output.is_dir():
            raise InputError(f"--output {output} is a file; it should name a folder.")
        found = find_runs([Path(place).expanduser() for place in options.places])
        left_out = [printable(line) for line in found.left_out + found.unreadable]
        if not found.records:
            problem = f"There is no finished run in {', '.join(options.places)}."
            raise InputError("\n  ".join([problem, *left_out]))

        protocols = group(found.records)
        tables = [protocol_table(protocol) for protocol in protocols]
        if options.average:
            tables.append(average_table(protocols))
        print(markup.terminal(tables, left_out), flush=True)
        if output:
            _write(output, protocols, tables, left_out)
            print(f"\nTables and figures are in {output}. {output / 'report.html'} shows them all.")
        if found.unreadable:
            raise InputError(f"{counted(len(found.unreadable), 'file')} could not be read.")


def _write(
    output: Path, protocols: Sequence[Protocol], tables: Sequence[Table], left_out: Sequence[str]
) -> None:
    from rp2f.reports.figures import draw_all  # matplotlib takes longer than all the rest
    from rp2f.reports.page import page

    texts = {
        "tables.md": markup.markdown(tables, left_out),
        "tables.csv": markup.csv(tables),
        "tables.tex": markup.latex(tables),
    }
    for name, text in texts.items():
        write_atomically(output / name, text.encode())
    pictures = draw_all(protocols)
    for picture in pictures:
        write_atomically(output / f"{picture.name}.png", picture.png)
        write_atomically(output / f"{picture.name}.pdf", picture.pdf)
    write_atomically(output / "report.html", page(tables, pictures, left_out).encode())
