"""`rp2f report`: tables and figures from `results.json` files, without torch."""

import argparse
from pathlib import Path

from rp2f.cli import COMMANDS
from rp2f.errors import InputError, counted
from rp2f.reports.finding import find_runs
from rp2f.reports.grouping import group, printable
from rp2f.reports.markup import terminal
from rp2f.reports.tables import average_table, protocol_table


def report_command(args: list[str]) -> None:
    parser = argparse.ArgumentParser("rp2f report", description=COMMANDS["report"])
    add = parser.add_argument
    add("places", nargs="+", metavar="DIR", help="Runs, or folders with runs at any depth.")
    add("--output", metavar="DIR", help="Write Markdown, CSV, LaTeX, figures and HTML here.")
    booleans = ("true", "false")
    help = "Let --output replace files that are not from an earlier report."
    add("--overwrite", nargs="?", const="true", type=str.lower, choices=booleans, help=help)
    add("--average", action="store_true", help="Add a table that averages over the data sets.")
    options = parser.parse_intermixed_args(args)
    output = None if options.output is None else Path(options.output).expanduser()
    if output and output.exists() and not output.is_dir():
        raise InputError(f"--output {output} is a file; it should name a folder.")
    places = [Path(place).expanduser() for place in options.places]
    records, left_out, unreadable = find_runs(places)
    left_out = [printable(line) for line in left_out + unreadable]
    if not records:
        problem = f"There is no finished run in {', '.join(options.places)}."
        raise InputError("\n  ".join([problem, *left_out]))

    protocols = group(records)
    tables = [protocol_table(protocol) for protocol in protocols]
    if options.average:
        tables.append(average_table(protocols))
    print(terminal(tables, left_out), flush=True)
    if output:
        from rp2f.reports.folder import PAGE, report_files, write_report  # matplotlib loads slowly

        files = report_files(protocols, tables, left_out)
        write_report(output, files, places, overwrite=options.overwrite == "true")
        print(f"\nTables and figures are in {output}. {output / PAGE} shows them all.")
    if unreadable:
        raise InputError(f"{counted(len(unreadable), 'file')} could not be read.")
