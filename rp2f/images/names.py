"""Comparing the names of classes, and recognising the names of splits such as `train`."""

import re
import unicodedata
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from rp2f.errors import InputError

MAX_NAME = 1000
# What programs write for a missing value, and what people call images that have no label yet.
UNLABELLED = re.compile(
    r"-?nan|NaN|NAN|NULL|<NA>|\\N|undefined|"
    r"(?i:_*(un-?label+ed|(no|without)[ _-]?labels?|not[ _-]label+ed|to[ _-]label|"
    r"unsorted|untagged|unannotated|uncategori[sz]ed)_*)"
)
_FILLERS = "(?:data|set|split|images?|imgs?|photos|pics|dir|folder|final|seg){0,3}"


class Split(Enum):
    """Each split has the pattern of the words that people use for it."""

    TRAIN = "train(?:ing|val)?"
    TEST = "test(?:ing)?"
    VALIDATION = "val(?:id(?:ate|ation)?)?|eval(?:uation)?|dev|holdout|heldout"


class SplitName(NamedTuple):
    split: Split
    other_words: str  # such as "cats" in cats_train


def class_name(text: str) -> str:
    """Return the name in Unicode form NFC, because macOS and Linux encode accents differently."""
    return unicodedata.normalize("NFC", text)


def usable_name(text: str) -> str:
    """Return a label that a user typed as a class name, or refuse it."""
    name = class_name(text.strip())
    unprintable = any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
    if unprintable or not normalise_name(name) or len(name) > MAX_NAME:
        raise InputError(
            f"A class's name is 1 to {MAX_NAME:,} characters that print, unlike {text[:60]!r}."
        )
    return name


@lru_cache(2**17)
def normalise_name(name: str, case_sensitive: bool = False) -> str:
    """Return a key for comparing names that ignores case, extra spaces and invisible marks."""
    folded = unicodedata.normalize("NFKC", name)
    folded = folded if case_sensitive else unicodedata.normalize("NFKC", folded.casefold())
    return " ".join("".join(c for c in folded if unicodedata.category(c) != "Cf").split())


def split_name(name: str) -> SplitName | None:
    """Return the split that a name such as Training, test1, seg_val or cats_train may stand for."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    for split in Split:
        if re.fullmatch(f"{_FILLERS}(?:{split.value}){_FILLERS}", "".join(words)):
            return SplitName(split, "")
        if len(others := [w for w in words if not re.fullmatch(split.value, w)]) < len(words):
            return SplitName(split, " ".join(others))
    return None
