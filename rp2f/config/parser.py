"""Merge settings with jsonargparse, and shorten its errors. Nothing here imports Lightning."""

import argparse
import json
import re
import warnings
from argparse import Action, ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import (
    ActionYesNo,
    ArgumentParser,
    DefaultHelpFormatter,
    Namespace,
    set_parsing_settings,
)
from jsonargparse._actions import ActionConfigFile
from jsonargparse._common import parser_context

from rp2f.config.options import DataOptions
from rp2f.config.settings import Settings
from rp2f.errors import InputError

_UNKNOWN = re.compile(
    r"Group '(?P<group>.+?)' does not accept option '(?P<option>.+?)'"
    r"|Option '(?P<key>.+?)' is not accepted"
    r"|unrecognized arguments: --(?P<flag>[^\s=]+)"
)
_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


@dataclass(frozen=True, eq=False)
class Layer:
    """Settings that override those of the layers before them.

    Args:
        settings: The values, nested or with dotted keys.
        file: The file that they came from, or None for Python keywords and a study's entries.
        shipped_as: `protocols`, `methods` or `recipes`, if that file is one of rp2f's own.
        verbatim: Whether the file holds exactly these settings, and so needed no migration.
        beats_flags: Whether they override the command line too, as a point of a grid does.
    """

    settings: Settings
    file: Path | None = None
    shipped_as: str | None = None
    verbatim: bool = False
    beats_flags: bool = False

    def apply(self, parser: ArgumentParser, config: Namespace) -> None:
        """Merge the layer into `config`. Paths in a file are relative to that file's folder."""
        # jsonargparse enters a file's folder, in all threads. rp2f's own files do not need that.
        by_path = self.verbatim and not self.shipped_as
        text = str(self.file) if by_path else json.dumps(self.settings, default=str)
        with parser_context(parent_parser=parser, lenient_check=True):  # as while it parses flags
            ActionConfigFile.apply_config(parser, config, "config", text)


class _PlainTypes(DefaultHelpFormatter):
    """A formatter that shows an option's type and range, without its role and `Annotated[]`."""

    def _expand_help(self, action: Action) -> str:
        text, kept, shown = "", list[bool](), super()._expand_help(action)
        if action.dest in ("data.train", "data.test"):  # torch's are DataPipes, and of no use here
            shown = re.sub(r", known subclasses: [^)]*", "", shown)
        for word in re.split(r"(\w*\[|\])", shown.replace(", <role>", "")):
            if word.endswith("["):
                kept.append(word not in ("Annotated[", "Optional[", "Union["))
                text += word if kept[-1] else ""
            elif word != "]" or not kept or kept.pop():
                text += word
        return text


class Parser(ArgumentParser):
    """A parser that raises its errors, and shows types in plain words."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options |= {"formatter_class": _PlainTypes, "exit_on_error": False}
        super().__init__(*args, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


def merged(parser: ArgumentParser, layers: Sequence[Layer], flags: Sequence[str] = ()) -> Namespace:
    """Return the parser's defaults, overridden by each layer in turn and then by the flags."""
    warnings.filterwarnings("ignore", r"\s*(Changing class_path|By default only one Jsonargparse)")
    with _short_errors(parser):
        config = parser.get_defaults()
        for layer in layers:
            layer.apply(parser, config)
        config = parser.parse_args([*flags], config, _skip_validation=True)
        for layer in layers:
            if layer.beats_flags and flags:
                layer.apply(parser, config)
    return config


def validated(parser: ArgumentParser, config: Namespace) -> Namespace:
    """Return `config` if it has every required option, and a value of the right type for each.

    jsonargparse takes null for any type, unless it has another marker for "not given". That marker
    is not left on, because with it some nulls are written out as the text "None".
    """
    with _short_errors(parser):
        set_parsing_settings(unset_sentinel=True)
        try:
            parser.validate(config)
        except (ArgumentError, TypeError, KeyError):
            set_parsing_settings(unset_sentinel=False)
            parser.validate(config)  # which says that an option is missing, not that it is null
            raise
        finally:
            set_parsing_settings(unset_sentinel=False)
    return config


def add_switch(parser: ArgumentParser, flag: str, help: str) -> None:
    """Add an option that is off by default, and is turned on by `--flag` or `--flag true`."""
    parser.add_argument(flag, action=ActionYesNo, nargs="?", default=False, help=help)


def add_model_arguments(
    parser: ArgumentParser, help: str = "A checkpoint, or a run's folder."
) -> None:
    parser.add_argument("--ckpt_path", type=str, required=True, help=help)
    add_trust_argument(parser)


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    help = "Allow the checkpoint to import your own classes from this module. It may be repeated."
    parser.add_argument("--trust", action="append", default=[], metavar="MODULE", help=help)


def add_columns_argument(parser: ArgumentParser) -> None:
    help = "The names of the path column and the label column, if the root is a CSV file."
    default = [*DataOptions.columns]
    parser.add_argument(
        "--data.columns", nargs=2, type=str, default=default, metavar="HEADER", help=help
    )


@contextmanager
def _short_errors(parser: ArgumentParser) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, TypeError, KeyError) as error:
        keys = [action.dest for action in parser._actions]
        raise InputError(_shortened(str(error), keys)) from error


def _shortened(message: str, known_keys: Sequence[str]) -> str:
    """Turn jsonargparse's error, which can have a dozen lines, into a sentence with the key."""
    path = re.findall(r'Parser key "(.+?)"', message)
    key = re.sub(r"\b(\w+)\.\1$", r"\1", ".".join(path))  # the innermost can come twice
    if "required: data.dataset" in message:
        return "data.dataset is not set. Start with a protocol, such as --config digits.yaml."
    if key == "lr_scheduler" and "ReduceLROnPlateau" in message:
        return "lr_scheduler cannot be ReduceLROnPlateau: nothing is measured between epochs."
    if missing := re.search(r"arguments are required: (.+)", message):
        return f"{'.'.join([*path, missing[1]])} is needed."
    if unknown := _UNKNOWN.search(message):
        key = ".".join([*path, *filter(None, unknown.groups())])
        if key == "ckpt_path":
            return (
                "This command takes no --ckpt_path. The same command with the same --run_dir "
                "continues a run, and `rp2f learn --ckpt_path MODEL` teaches a model more."
            )
        if (moved := f"readout.{key.rpartition('.')[2]}") in known_keys:
            return f"Unknown option {key}. Did you mean {moved}?"
        if owner := re.search(r"class_path '(.+?)'", message):
            return f"Unknown option {key}. --{path[0]}.help {owner[1]} lists the known ones."
        close = get_close_matches(key, known_keys, n=1, cutoff=0.75)
        return f"Unknown option {key}." + (f" Did you mean {close[0]}?" if close else "")
    if name := re.search(r"Expected a dot import path string: (.+)", message):
        return f"{key}: there is no class {name[1]}."
    value = re.search(r"(?:Got|Given) value: (.*)", message)
    expected = [
        _KINDS[k] for k in re.findall(r"Expected a <class '(\w+)'>", message) if k in _KINDS
    ]
    for choices in re.findall(r"Expected a typing\.Literal\[(.+?)\]", message):
        expected += choices.replace("'", "").split(", ")
    if key and value and expected:
        return f"{key} cannot be {value[1]!r}. Expected: {', '.join(dict.fromkeys(expected))}."
    return " ".join(message.split())
