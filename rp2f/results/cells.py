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
    csv.writer(text, lineterminator="\n").writerows(
        [_inert(str(cell)) for cell in row] for row in rows
    )
    return text.getvalue()


def looks_like_formula(text: str) -> bool:
    return bool(_FORMULA.match(text) and not _NUMBER.fullmatch(text))


def _inert(text: str) -> str:
    return f"'{text}" if looks_like_formula(text) else text
