"""Check, filter and compare a run's settings, which are nested dictionaries of plain values."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import reduce
from inspect import get_annotations
from operator import or_
from typing import Any, get_args

from jsonargparse import ArgumentParser, Namespace

from rp2f.config.declaration import IMMUTABLE, LOCAL, PRIVATE, RESUMABLE, Range, Role
from rp2f.config.options import AllOptions
from rp2f.errors import require_range

Settings = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    """One value, with the ranges and roles of its option and of the groups around it."""

    path: tuple[str, ...]
    value: Any
    marks: tuple[Range | Role, ...]

    @property
    def key(self) -> str:
        """The dotted name, as in a flag."""
        return ".".join(str(part) for part in self.path if part != "init_args")

    @property
    def role(self) -> Role:
        return reduce(or_, (mark for mark in self.marks if isinstance(mark, Role)), Role(0))


def each_setting(
    values: Settings, owner: type | None = AllOptions, group: Setting | None = None
) -> Iterator[Setting]:
    """Yield every value. A `class_path`'s own marks count only once its module is imported."""
    hints = _annotations(owner) if owner else {}
    group = group or Setting((), None, ())
    for name, value in values.items():
        hint = hints.get(name)
        marks = (*group.marks, *_marks(hint))
        if name == "class_path" and "method" in group.path:
            marks += (IMMUTABLE,)
        if owner and hint is None and "init_args" not in group.path:
            marks += (LOCAL,)
        setting = Setting((*group.path, name), value, marks)
        if not isinstance(value, dict):
            yield setting
            continue
        if name == "init_args":
            module, _, kind = str(values.get("class_path")).rpartition(".")
            hint = getattr(sys.modules.get(module), kind, None)
        elif not is_dataclass(hint) or "class_path" in value:
            hint = None
        yield from each_setting(value, hint if isinstance(hint, type) else None, setting)


def _annotations(owner: type) -> dict[str, Any]:
    """Return the annotations of a class's fields and constructor, including inherited ones."""
    places = [each for base in owner.__mro__[-2::-1] for each in (base, vars(base).get("__init__"))]
    return {name: hint for each in places if each for name, hint in get_annotations(each).items()}


def _marks(hint: Any) -> Iterator[Range | Role]:
    if isinstance(hint, Range | Role):
        yield hint
    for part in get_args(hint):
        yield from _marks(part)


def require_ranges(settings: Settings) -> None:
    for setting in each_setting(settings):
        values = setting.value if isinstance(setting.value, list | tuple) else [setting.value]
        for bounds in (mark for mark in setting.marks if isinstance(mark, Range)):
            for number in (value for value in values if isinstance(value, int | float)):
                require_range(setting.key, number, **vars(bounds))


def result_settings(settings: Settings) -> Settings:
    """Return the settings that affect the result, by their dotted keys."""
    return {each.key: each.value for each in each_setting(settings) if RESUMABLE not in each.role}


def differences(stored: Settings, settings: Settings) -> dict[str, str]:
    """Return a line of a message for each key whose new value would change the result."""
    was, now = result_settings(stored), result_settings(settings)
    return {
        key: f"  {key}: was {was.get(key, 'unset')}, now {now.get(key, 'unset')}"
        for key in sorted(was | now)
        if was.get(key) != now.get(key)
    }


def is_stored_with_model(setting: Setting) -> bool:
    return not setting.role & (LOCAL | PRIVATE)


def selected(settings: Settings, chosen: Callable[[Setting], bool], *more: Setting) -> Settings:
    """Return the `chosen` settings and `more`, nested again."""
    kept: Settings = {}
    for setting in (*filter(chosen, each_setting(settings)), *more):
        *groups, name = setting.path
        reduce(lambda group, part: group.setdefault(part, {}), groups, kept)[name] = setting.value
    return kept


def build_objects(settings: Settings, **kinds: Any) -> Namespace:
    """Build the objects that some settings describe. Each keyword is a key with its type."""
    parser = ArgumentParser(exit_on_error=False)
    for key, kind in kinds.items():
        parser.add_argument(f"--{key}", type=kind, required=True)
    parsed = parser.parse_object({key: settings[key] for key in kinds})
    require_ranges(parsed.as_dict())
    return parser.instantiate(parsed)


def as_list(value: Any) -> list[Any]:
    """Return the values of an option that takes one value or a list of them."""
    return value if isinstance(value, list) else [value]
