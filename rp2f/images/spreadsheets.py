"""What a spreadsheet does to a label when it opens a CSV file and saves it again."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal

from rp2f.errors import InputError, first_few

_AS_TEXT = "Import the file with its labels as text, and save it again."
_UNLESS_MEANT = "If the label is meant as it stands, put an apostrophe before it."
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "mac_roman")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"({'|'.join(_MONTHS)})"
_NUMBER = re.compile(r"([-+]?)([0-9]*)(?:([.,])([0-9]+))?")
_SCIENTIFIC = re.compile(r"-?[0-9]([.,][0-9]+)?E[-+][0-9]{2,3}")
_SAVED_DATE = re.compile(rf"([0-9]{{1,2}})(?:-|\. ?){_MONTH}|{_MONTH}[- ]([0-9]{{2}})", re.I)
_WHOLE_DATE = re.compile(r"([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})")


class SpreadsheetRewrites:
    """Finds the known classes that a spreadsheet would have saved as a given label.

    A class whose exact name is in the file has not been rewritten, so it is never a candidate.
    """

    def __init__(self, known: Collection[str], in_file: Collection[str]) -> None:
        self._classes: dict[object, list[str]] = {}
        self._garbled = {form: name for name in known for form in _garbled_forms(name)}
        for name in sorted({*known} - {*in_file}):
            for form in {*_saved_forms(name)}:
                self._classes.setdefault(form, []).append(name)

    def candidates(self, label: str) -> list[str]:
        if date := _SAVED_DATE.fullmatch(label):
            month = _MONTHS.index((date[2] or date[3]).lower()) + 1
            return self._classes.get((month, int(date[1] or date[4])), [])
        return self._classes.get(label, [])

    def meaning(self, label: str) -> str:
        """Return the class that a label stands for, when no class has exactly that name."""
        if _SCIENTIFIC.fullmatch(label):
            raise InputError(
                f"The label {label!r} is a long number of which a spreadsheet has dropped digits. "
                f"{_AS_TEXT} {_UNLESS_MEANT}"
            )
        if meant := self._garbled.get(label) or _before_garbling(label):
            raise InputError(
                f"The label {label!r} is {meant!r}, garbled by opening or saving the file in "
                "another encoding. Import the original as UTF-8, and save it as CSV UTF-8."
            )
        candidates = self.candidates(label)
        if candidates[1:]:
            names = first_few([repr(name) for name in candidates])
            raise InputError(f"The label {label!r} could be any of the classes {names}. {_AS_TEXT}")
        if not candidates and (date := _SAVED_DATE.fullmatch(label)) and date[1]:
            raise InputError(
                f"The label {label!r} looks like a name that a spreadsheet has turned into a date. "
                f"{_AS_TEXT} {_UNLESS_MEANT}"
            )
        return candidates[0] if candidates else label


def _saved_forms(name: str) -> Iterator[object]:
    """Yield each text that a name may be saved as, and the (month, number) of each short date."""
    if (number := _NUMBER.fullmatch(name)) and (number[2] or number[4]):
        sign, whole, point, decimals = number.groups("")
        if point == "," and len(decimals) == 3:  # 1,000 is a thousand, and keeps its value
            yield name.replace(",", "")
        else:
            plain = Decimal(f"{sign}{whole or 0}.{decimals or 0}")
            yield f"{plain:f}".rstrip("0").rstrip(".").replace(".", point)
    if pair := re.fullmatch(r"([0-9]{1,2})[-/]([0-9]{1,2})", name):
        yield from ((int(pair[1]), int(pair[2])), (int(pair[2]), int(pair[1])))
    if gene := re.fullmatch(rf"{_MONTH}(?:t|ch|il|e|y)?[- ]?([0-9]{{1,2}})", name, re.I):
        yield _MONTHS.index(gene[1].lower()) + 1, int(gene[2])
    if (date := _WHOLE_DATE.fullmatch(name)) and len(date[1]) == 4:
        year, month, day = map(int, date.groups())
        yield from (f"{month}/{day}/{year}", *(f"{day:02}{s}{month:02}{s}{year}" for s in "/."))


def _garbled_forms(name: str) -> Iterator[str]:
    """Yield a name as other code pages show its UTF-8, and with its non-ASCII letters lost."""
    if not name.isascii():
        yield from (name.encode().decode(page, "replace") for page in _CODE_PAGES)
        for mark in "?\N{REPLACEMENT CHARACTER}":
            yield "".join(letter if letter.isascii() else mark for letter in name)


def _before_garbling(label: str) -> str | None:
    """Undo reading UTF-8 as Windows-1252. Real text is almost never valid UTF-8 by chance."""
    with suppress(UnicodeError):
        if (original := label.encode("cp1252").decode()) != label:
            return original
    return None
