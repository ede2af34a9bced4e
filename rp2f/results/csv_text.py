"""Rows as CSV that a spreadsheet opens without running anything."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    quoted = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = [_inert(str(cell)) for cell in row]
        # `csv` may leave a carriage return unquoted, and it would start a row.
        (quoted if "\r" in "".join(cells) else plain).writerow(cells)
    return text.getvalue()


def looks_like_formula(text: str) -> bool:
    return bool(_FORMULA.match(text) and not _NUMBER.fullmatch(text))


def _inert(text: str) -> str:
    return f"'{text}" if looks_like_formula(text) else text
