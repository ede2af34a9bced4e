"""`rp2f report`: tables and figures from `results.json` files, without torch."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rp2f.cli import COMMANDS
from rp2f.errors import InputError, counted
from rp2f.reports import markup
from rp2f.reports.finding import find_runs
from rp2f.reports.folder import PAGE, TABLES, write_report
from rp2f.reports.grouping import Protocol, group, printable
from rp2f.reports.tables import Table, average_table, protocol_table


def report_command(args: list[str]) -> None:
    parser = argparse.ArgumentParser("rp2f report", description=COMMANDS["report"])
    add = parser.add_argument
    add("places", nargs="+", metavar="DIR", help="Runs, or folders with runs at any depth.")
    add("--output", metavar="DIR", help="Write Markdown, CSV, LaTeX, figures and HTML here.")
    replacing = "Let --output replace files that no report wrote."
    add(
        "--overwrite",
        nargs="?",
        const="true",
        type=str.lower,
        choices=("true", "false"),
        help=replacing,
    )
    add("--average", action="store_true", help="Add a table that averages over the data sets.")
    options = parser.parse_intermixed_args(args)
    output = None if options.output is None else Path(options.output).expanduser()
    if output and output.exists() and not output.is_dir():
        raise InputError(f"--output {output} is a file; it should name a folder.")
    places = [Path(place).expanduser() for place in options.places]
    found = find_runs(places)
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
        files = _files(protocols, tables, left_out)
        write_report(output, files, places, overwrite=options.overwrite == "true")
        print(f"\nTables and figures are in {output}. {output / PAGE} shows them all.")
    if found.unreadable:
        raise InputError(f"{counted(len(found.unreadable), 'file')} could not be read.")


def _files(
    protocols: Sequence[Protocol], tables: Sequence[Table], left_out: Sequence[str]
) -> dict[str, bytes]:
    from rp2f.reports.figures import draw_all  # matplotlib takes longer than all the rest
    from rp2f.reports.page import page

    texts = (markup.markdown(tables, left_out), markup.csv(tables), markup.latex(tables))
    files = {name: text.encode() for name, text in zip(TABLES, texts, strict=True)}
    pictures = draw_all(protocols)
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    return files | {PAGE: page(tables, pictures, left_out).encode()}
