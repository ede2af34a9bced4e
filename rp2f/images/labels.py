"""Which labels name a class, and which spellings name the same one."""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images.names import normalise_name

Photo = TypeVar("Photo")

_SLIP_SHARE = 0.2  # a spelling with less than this share of the photos is a typing slip
# What programs write for a missing value, and what people call photos that have no label yet.
_UNLABELLED = re.compile(
    r"-?nan|NaN|NAN|NULL|<NA>|\\N|undefined|"
    r"(?i:_*(un-?label+ed|(no|without)[ _-]?labels?|not[ _-]label+ed|to[ _-]label|"
    r"unsorted|untagged|unannotated|uncategori[sz]ed)_*)"
)
# These may be a class's name on a folder, which somebody made on purpose, but hardly in a cell.
_EMPTY_CELL = re.compile(r"|None|null|NA|(?i:n/a)|[-?\N{EN DASH}\N{EM DASH}]|\[\]|\{\}")
# A spreadsheet's errors in several languages, such as #N/A, #NV, #REF! and #WERT!.
_CELL_ERROR = re.compile(r"#(\w/\w|NV|SAKNAS!?|YOK|[^\W\d][\w/]*[!?]|[¡¿].+)|Err:\d{3}")


def means_no_label(cell: str) -> bool:
    return any(each.fullmatch(cell) for each in (_UNLABELLED, _EMPTY_CELL, _CELL_ERROR))


def labels_in(cell: str, others: Collection[str]) -> list[str]:
    """Split a cell that lists labels. `others` are the labels in use, normalised.

    A name may contain a comma itself, so a comma only separates labels that are all in use.
    """
    if cell.startswith(("[", "{", "(")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(cell)
            if isinstance(value, dict) and len(value) == 1:
                (value,) = value.values()
            if isinstance(value, list | tuple | set) and all(type(v) in (str, int) for v in value):
                return [*dict.fromkeys(map(str, value))]
    for separators, enough in ((r"[;|\n]", any), (",", all)):
        parts = [part for each in re.split(separators, cell) if (part := each.strip())]
        if parts[1:] and enough(normalise_name(part) in others for part in parts):
            return [*dict.fromkeys(parts)]
    return [cell]


def without_unlabelled(
    files: Mapping[str, list[Photo]], known: Collection[str], warn: Warn
) -> dict[str, list[Photo]]:
    """Leave out a folder or a key such as `unlabelled`, unless it is the name of a known class."""
    names = [name for name in files if name not in known and _UNLABELLED.fullmatch(name)]
    for name in names:
        photos = counted(len(files[name]), "photo")
        warn(
            f"Left out {photos} under {name!r}, which stands for no label. "
            "If it is a class, pass --data.layout classes."
        )
    return {name: photos for name, photos in files.items() if name not in names}


def join_rare_spellings(
    files: Mapping[str, Sequence[Photo]],
    known: Collection[str],
    case_sensitive: bool,
    warn: Warn,
) -> dict[str, list[Photo]]:
    """Join a rare spelling of a label with the usual one, and refuse two that are both common."""
    joined = {name: [*photos] for name, photos in files.items()}
    commonest: dict[str, str] = {}
    rivals = []
    for name in sorted(files, key=lambda name: (-len(files[name]), name)):
        usual = commonest.setdefault(normalise_name(name, case_sensitive), name)
        if usual == name or (usual in known and name in known):
            continue
        own, others = len(files[name]), len(files[usual])
        if own < _SLIP_SHARE * (own + others):
            joined[usual] += joined.pop(name)
            warn(f"Took {name!r} for a slip of {usual!r}, in {counted(own, 'photo')}.")
        else:
            rivals.append(f"{usual!r} ({others:,}) and {name!r} ({own:,})")
    if rivals:
        advice = "" if case_sensitive else " If case matters, pass --data.case_sensitive true."
        raise InputError(
            "These labels read alike, and are too common for typing slips: "
            f"{first_few(sorted(rivals))}. Spell each class in one way.{advice}"
        )
    return joined
