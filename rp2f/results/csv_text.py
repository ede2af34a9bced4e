"""Rows as CSV that a spreadsheet opens without running anything."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text. A cell that a spreadsheet would run as a formula gets a leading `'`."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [f"'{cell}" if looks_like_formula(cell) else cell for cell in map(str, row)]
        # `csv` may leave a carriage return unquoted, and it would start a row.
        (quoted if "\r" in "".join(cells) else plain).writerow(cells)
    return text.getvalue()


def looks_like_formula(text: str) -> bool:
    return bool(_FORMULA.match(text) and not _NUMBER.fullmatch(text))
