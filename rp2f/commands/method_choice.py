"""A method gets the same settings on a protocol, wherever and however the command line names it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from rp2f.commands.config_files import read_config, shipped_configs
from rp2f.errors import InputError
from rp2f.formats.migrations.settings import migrated_config

NO_RECIPE = "none"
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
    def is_shipped_protocol(self) -> bool:
        return self.file in _shipped_in("protocols")

    @property
    def is_of_method(self) -> bool:
        keys = [] if self.is_protocol else [self.flag.removeprefix("--"), *self.settings]
        return any(key.partition(".")[0] in ("method", "readout", "readouts") for key in keys)

    @property
    def is_shipped_method(self) -> bool:
        return self.file in shipped_methods()

    def value(self, key: str) -> Any:
        """Of a top-level option, as a flag or in a file."""
        if self.flag != f"--{key}":
            return self.settings.get(key)
        text = self.words[-1].removeprefix(f"{self.flag}=")
        return None if text in ("null", self.flag) else text

    def names_class(self, key: str) -> bool:
        own = self.settings.get(key)
        in_file = isinstance(own, str) or (isinstance(own, dict) and "class_path" in own)
        value = self.words[-1].removeprefix(f"{self.flag}=")
        is_class = "class_path" in value or not value.startswith("{")
        return in_file or (self.flag in (f"--{key}", f"--{key}.class_path") and is_class)


def with_method_settled(
    args: list[str],
    name_of: Callable[[list[str]], str | None],
    suits_recipes: Callable[[list[str]], bool],
) -> list[str]:
    """Order a command line: a shipped protocol, the recipe, and then all that the user says.

    The method's options come after the protocol, with what is `tuned` for it.

    Args:
        args: A command line whose configurations have been located.
        name_of: Which of rp2f's own methods a command line runs, if any.
        suits_recipes: Whether it has the backbone and the scenario that they were chosen for.
    """
    options = sorted(_options(args), key=lambda option: not option.is_shipped_protocol)
    options = _after_protocol(_own_defaults(options))
    shipped = [option for option in options if option.is_shipped_method]
    options = [option for option in options if option not in shipped[:-1]]
    choice = next((option for option in reversed(options) if option.names_class("method")), None)
    tuned = _tuned_for(choice, options, name_of)
    usual = tuned.pop("recipe", None)
    asked = [each for option in options if (each := option.value("recipe"))]
    recipe = asked[-1] if asked else None
    if not recipe and usual and suits_recipes(_without_printing(options)):
        recipe = usual
    if choice and tuned and usual in (None, recipe):
        options = _with_tuned(options, choice, tuned)
    if recipe and recipe != NO_RECIPE:
        file = _recipe_file(recipe)
        options.insert(_shipped_protocols(options), _Option(["--config", str(file)]))
    # So that a printed configuration, which holds the recipe's settings, does not get them again.
    settled = [f"--recipe={NO_RECIPE}"] * bool(usual or recipe)
    return [*_words(options), *settled]


def _tuned_for(
    choice: _Option | None, options: list[_Option], name_of: Callable[[list[str]], str | None]
) -> dict[str, Any]:
    """A file that names the method sets it up itself, though a protocol may add a recipe."""
    tuned: dict[str, Any] = {}
    for option in options:
        tuned = _checked(option.file, option.settings.get("tuned", tuned))
    if not tuned or choice is None:
        return {}
    if choice.file and choice.is_shipped_method:
        return tuned.get(choice.file.stem, {})
    if not choice.file:
        return tuned.get(name_of(_without_printing(options)) or "", {})
    own = {
        name: each for name, each in choice.settings.get("tuned", {}).items() if "recipe" in each
    }
    return own.get(name_of(choice.words), {}) if own else {}


def _with_tuned(options: list[_Option], choice: _Option, tuned: dict[str, Any]) -> list[_Option]:
    first = last = options.index(choice)
    if not choice.file:  # MUC is known only with its regulariser
        last = max(i for i, option in enumerate(options) if _CHOOSES_CLASS.fullmatch(option.flag))
    readout = {"readout": tuned.pop("readout")} if "readout" in tuned else {}
    form = tuned.pop("class_path", None)
    if form and not choice.file:  # the user has named the class
        return options
    method = ({"class_path": form} if form else {}) | {"init_args": tuned}
    own = _Option(["--config", json.dumps({"method": method})])
    typed = [option for option in options[first : last + 1] if option.flag.startswith("--method")]
    options = [*options[: last + 1], own, *typed, *options[last + 1 :]]  # again, since they win
    if readout:
        options.insert(_shipped_protocols(options), _Option(["--config", json.dumps(readout)]))
    return options


def _recipe_file(name: object) -> Path:
    files = {path.stem: path for path in _shipped_in("recipes")}
    if not isinstance(name, str) or name not in files:
        raise InputError(f"recipe must be {', '.join(files)} or {NO_RECIPE}, not {name}.")
    return files[name]


def _without_printing(options: list[_Option]) -> list[str]:
    return _words([o for o in options if o.flag != "--print_config"])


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
    start = _shipped_protocols(options)
    naming = [index for index, own in enumerate(options) if own.names_class("optimizer")]
    if not naming:
        return options
    at = max(start, min(naming[-1], _end_of_protocol(options)))
    return [*options[:at], _Option(["--optimizer=null"]), *options[at:]]


def _after_protocol(options: list[_Option]) -> list[_Option]:
    end = _end_of_protocol(options)
    return sorted(options[:end], key=lambda option: option.is_of_method) + options[end:]


def _shipped_protocols(options: list[_Option]) -> int:
    return sum(option.is_shipped_protocol for option in options)


def _end_of_protocol(options: list[_Option]) -> int:
    """A user's file is the protocol only where no shipped one is."""
    own = (index + 1 for index, option in enumerate(options) if option.is_protocol)
    return _shipped_protocols(options) or max(own, default=0)


def _words(options: list[_Option]) -> list[str]:
    return [*chain.from_iterable(option.words for option in options)]


def shipped_methods() -> list[Path]:
    return _shipped_in("methods")


@cache
def _shipped_in(folder: str) -> list[Path]:
    return [path for path in shipped_configs().values() if path.parent.name == folder]


def _checked(path: Path | None, tuned: Any) -> dict[str, Any]:
    names = [method.stem for method in shipped_methods()]
    if not isinstance(tuned, dict) or not all(
        n in names and isinstance(tuned[n], dict) for n in tuned
    ):
        raise InputError(f"{path}: the keys under tuned must be among {', '.join(names)}.")
    return tuned
