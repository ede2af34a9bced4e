"""What the names of folders mean."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from rp2f.errors import InputError

MAX_NAME = 1000
TRAIN, TEST, VALIDATION = range(3)  # a test folder is preferred to a validation folder

_ROLES = {
    TRAIN: "train(?:ing|val)?",
    TEST: "test(?:ing)?",
    VALIDATION: "val(?:id(?:ate|ation)?)?|eval(?:uation)?|dev|holdout|heldout",
}
_FILLERS = "(?:data|set|split|images?|imgs?|photos|pics|dir|folder|final|seg){0,3}"


class SplitName(NamedTuple):
    role: int
    rest: str  # its other words, as "cats" in cats_train


def class_name(text: str) -> str:
    """macOS and Linux spell accented names differently."""
    return unicodedata.normalize("NFC", text)


def usable_name(text: str) -> str:
    """For a class, from a name that was typed."""
    name = class_name(text.strip())
    unprintable = any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
    if unprintable or not normalise_name(name) or len(name) > MAX_NAME:
        raise InputError(
            f"A class's name is 1 to {MAX_NAME:,} characters that print, unlike {text[:60]!r}."
        )
    return name


@lru_cache(2**17)
def normalise_name(name: str, case_sensitive: bool = False) -> str:
    """Equal for names that people take for one: whatever their case, spaces or invisible marks."""
    folded = unicodedata.normalize("NFKC", name)
    folded = folded if case_sensitive else unicodedata.normalize("NFKC", folded.casefold())
    return " ".join("".join(c for c in folded if unicodedata.category(c) != "Cf").split())


def split_name(name: str) -> SplitName | None:
    """The split that a name such as Training, test1, seg_val or cats_train may stand for."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for role, pattern in _ROLES.items():
        if re.fullmatch(f"{_FILLERS}(?:{pattern}){_FILLERS}", "".join(words)):
            return SplitName(role, "")
        if len(others := [w for w in words if not re.fullmatch(pattern, w)]) < len(words):
            return SplitName(role, " ".join(others))
    return None
