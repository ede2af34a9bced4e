"""A run's settings, as nested plain values, seen through their options' ranges and roles."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import reduce
from operator import or_
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from rp2f.config.declaration import (
    IMMUTABLE,
    LOCAL,
    PRIVATE,
    RESUMABLE,
    Range,
    Role,
    annotations_of,
    marks_of,
)
from rp2f.config.options import AllOptions, TrainerOptions
from rp2f.errors import require_range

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
        marks = [*above.marks, *marks_of(hint), *[IMMUTABLE] * shapes_model]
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


def result_settings(settings: Settings) -> Settings:
    """Those that decide the result, by key."""
    return {each.key: each.value for each in each_setting(settings) if RESUMABLE not in each.role}


def differences(stored: Settings, settings: Settings) -> dict[str, str]:
    """A line for each key that would change the result."""
    was, now = result_settings(stored), result_settings(settings)
    return {
        key: f"  {key}: was {was.get(key, 'unset')}, now {now.get(key, 'unset')}"
        for key in sorted(was | now)
        if was.get(key) != now.get(key)
    }


def is_stored_with_model(setting: Setting) -> bool:
    """Whether a model takes it along."""
    return not setting.role & (LOCAL | PRIVATE)


def selected(settings: Settings, chosen: Callable[[Setting], bool], *more: Setting) -> Settings:
    """The chosen ones, and `more` in their places among them."""
    kept: Settings = {}
    for setting in (*filter(chosen, each_setting(settings)), *more):
        *groups, name = setting.path
        reduce(lambda group, part: group.setdefault(part, {}), groups, kept)[name] = setting.value
    return kept


def instantiated(settings: Settings, **kinds: Any) -> Namespace:
    """Each keyword names a setting, and gives its type."""
    parser = ArgumentParser(exit_on_error=False)
    for key, kind in kinds.items():
        parser.add_argument(f"--{key}", type=kind, required=True)
    parsed = parser.parse_object({key: settings[key] for key in kinds})
    require_ranges(parsed.as_dict())
    return parser.instantiate(parsed)


def as_list(value: Any) -> list[Any]:
    """Return the values of an option that takes one value or a list of them."""
    return value if isinstance(value, list) else [value]
