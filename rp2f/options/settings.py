"""A run's settings, as nested plain values, seen through their options' ranges and roles."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import reduce
from operator import or_
from os import PathLike
from typing import Any

from rp2f.errors import require_range
from rp2f.options.declaration import (
    HARMLESS,
    LASTING,
    LOCAL,
    PRIVATE,
    Range,
    Role,
    annotations_of,
    marks_of,
)
from rp2f.options.run import AllOptions, TrainerOptions

Settings = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    path: tuple[str, ...]
    value: Any
    marks: tuple[Range | Role, ...]

    @property
    def key(self) -> str:
        """As a flag spells it."""
        return ".".join(str(part) for part in self.path if part != "init_args")

    @property
    def role(self) -> Role:
        return reduce(or_, (mark for mark in self.marks if isinstance(mark, Role)), Role(0))


def each_setting(
    values: Settings, owner: type | None = AllOptions, above: Setting | None = None
) -> Iterator[Setting]:
    """It imports nothing, so a `class_path`'s own marks count once its module is imported."""
    declared, above = annotations_of(owner) if owner else {}, above or Setting((), None, ())
    for name, value in values.items():
        hint, chosen = declared.get(name), None
        shapes_model = name == "class_path" and "method" in above.path
        marks = [*above.marks, *marks_of(hint), *[LASTING] * shapes_model]
        marks += [LOCAL] * bool(owner and hint is None and "init_args" not in above.path)
        own = Setting((*above.path, name), value, tuple(marks))
        if not isinstance(value, dict):
            yield own
            continue
        if name == "init_args":
            module, _, kind = str(values.get("class_path")).rpartition(".")
            chosen = getattr(sys.modules.get(module), kind, None)
        elif (is_dataclass(hint) or hint is TrainerOptions) and "class_path" not in value:
            chosen = hint
        yield from each_setting(value, chosen if isinstance(chosen, type) else None, own)


def require_ranges(settings: Settings) -> None:
    for setting in each_setting(settings):
        values = setting.value if isinstance(setting.value, list | tuple) else [setting.value]
        for bounds in (mark for mark in setting.marks if isinstance(mark, Range)):
            for number in (value for value in values if isinstance(value, int | float)):
                require_range(setting.key, number, **vars(bounds))


def decisive(settings: Settings) -> Settings:
    """Those that decide the result, by key."""
    return {each.key: each.value for each in each_setting(settings) if HARMLESS not in each.role}


def differences(stored: Settings, settings: Settings) -> dict[str, str]:
    """A line for each key that would change the result."""
    was, now = decisive(stored), decisive(settings)
    return {
        key: f"  {key}: was {was.get(key, 'unset')}, now {now.get(key, 'unset')}"
        for key in sorted(was | now)
        if was.get(key) != now.get(key)
    }


def travels(setting: Setting) -> bool:
    """Whether a model takes it along."""
    return not setting.role & (LOCAL | PRIVATE)


def selected(settings: Settings, chosen: Callable[[Setting], bool], *more: Setting) -> Settings:
    """The chosen ones, and `more` in their places among them."""
    kept: Settings = {}
    for setting in (*filter(chosen, each_setting(settings)), *more):
        *groups, name = setting.path
        reduce(lambda group, part: group.setdefault(part, {}), groups, kept)[name] = setting.value
    return kept


def as_flags(settings: Settings, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict) and "class_path" not in value:
            yield from as_flags(value, f"{prefix}{key}.")
        elif f"{prefix}{key}" == "data.columns":
            yield from ("--data.columns", *map(str, value))
        else:
            text = value if isinstance(value, str | PathLike) else json.dumps(value, default=str)
            yield f"--{prefix}{key}={text}"
