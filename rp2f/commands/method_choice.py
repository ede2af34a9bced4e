"""A method gets the same settings on a protocol, wherever and however the command line names it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from rp2f.commands.config_files import read_config, shipped_configs
from rp2f.errors import InputError
from rp2f.formats.migrations.settings import migrated_config

_CHOOSES_CLASS = re.compile(r"--method(\.init_args)?(\.regulariser)?(\.class_path)?")


@dataclass(eq=False)
class _Option:
    """A flag with its values."""

    words: list[str]
    file: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def flag(self) -> str:
        return self.words[0].partition("=")[0]

    @property
    def is_protocol(self) -> bool:
        data = self.settings.get("data")
        names_data = "data.dataset" in self.settings or (
            isinstance(data, dict) and "dataset" in data
        )
        return names_data or "protocol" in self.settings or "tuned" in self.settings

    @property
    def is_of_method(self) -> bool:
        keys = [] if self.is_protocol else [self.flag.removeprefix("--"), *self.settings]
        return any(key.partition(".")[0] in ("method", "readout", "readouts") for key in keys)

    @property
    def is_shipped_method(self) -> bool:
        return self.file in shipped_methods()

    def names_class(self, key: str) -> bool:
        own = self.settings.get(key)
        in_file = isinstance(own, str) or (isinstance(own, dict) and "class_path" in own)
        value = self.words[-1].removeprefix(f"{self.flag}=")
        is_class = "class_path" in value or not value.startswith("{")
        return in_file or (self.flag in (f"--{key}", f"--{key}.class_path") and is_class)


def with_method_settled(args: list[str], name_of: Callable[[list[str]], str | None]) -> list[str]:
    """Put the method's options after the protocol, and what that has `tuned` for it among them.

    Args:
        args: A command line whose configurations have been located.
        name_of: Which of rp2f's own methods a command line runs, if any.
    """
    options = _after_protocol(_own_defaults(_options(args)))
    shipped = [option for option in options if option.is_shipped_method]
    options = [option for option in options if option not in shipped[:-1]]
    tuned: dict[str, Any] = {}
    for option in options:
        tuned = _checked(option.file, option.settings.get("tuned", tuned))
    choice = next((option for option in reversed(options) if option.names_class("method")), None)
    if not tuned or choice is None or (choice.file and not choice.is_shipped_method):
        return _words(options)

    first = last = options.index(choice)
    if choice.file:
        name: str | None = choice.file.stem
    else:  # MUC is known only with its regulariser
        name = name_of(_words([o for o in options if o.flag != "--print_config"]))
        last = max(i for i, option in enumerate(options) if _CHOOSES_CLASS.fullmatch(option.flag))
    if name in tuned:
        readout = {"readout": tuned[name].pop("readout")} if "readout" in tuned[name] else {}
        form = tuned[name].pop("class_path", None)
        if form and not choice.file:  # the user has named the class
            return _words(options)
        method = ({"class_path": form} if form else {}) | {"init_args": tuned[name]}
        own = _Option(["--config", json.dumps({"method": method} | readout)])
        typed = [
            o for o in options[first : last + 1] if o.flag.startswith(("--method", "--readout"))
        ]
        options[last + 1 : last + 1] = [own, *typed]  # again, since they win
    return _words(options)


def _options(args: list[str]) -> list[_Option]:
    options: list[_Option] = []
    for arg in args:
        if arg.startswith("--") or arg == "-c" or not options:
            options.append(_Option([]))
        option = options[-1]
        if option.words in (["--config"], ["-c"]) and not arg.startswith("{"):
            option.file, stored = Path(arg), read_config(Path(arg))
            option.settings = migrated_config(stored)
            arg = arg if option.settings == stored else json.dumps(option.settings, default=str)
        option.words.append(arg)
    return options


def _own_defaults(options: list[_Option]) -> list[_Option]:
    """An optimiser that the user names starts from those, and not from the protocol's SGD."""
    end = _end_of_protocol(options)
    named = any(option.names_class("optimizer") for option in options[end:])
    return [*options[:end], *[_Option(["--optimizer=null"])] * named, *options[end:]]


def _after_protocol(options: list[_Option]) -> list[_Option]:
    end = _end_of_protocol(options)
    return sorted(options[:end], key=lambda option: option.is_of_method) + options[end:]


def _end_of_protocol(options: list[_Option]) -> int:
    return max((index + 1 for index, option in enumerate(options) if option.is_protocol), default=0)


def _words(options: list[_Option]) -> list[str]:
    return [*chain.from_iterable(option.words for option in options)]


def shipped_methods() -> list[Path]:
    return [path for path in shipped_configs().values() if path.parent.name == "methods"]


def _checked(path: Path | None, tuned: Any) -> dict[str, Any]:
    names = [method.stem for method in shipped_methods()]
    if not isinstance(tuned, dict) or not all(
        n in names and isinstance(tuned[n], dict) for n in tuned
    ):
        raise InputError(f"{path}: the keys under tuned must be among {', '.join(names)}.")
    return tuned
