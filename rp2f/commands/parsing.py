"""Parsing with short errors. It does without Lightning, which takes seconds to import."""

import logging
import re
import warnings
from argparse import Action, ArgumentError
from typing import Any, NoReturn

from jsonargparse import ArgumentParser, DefaultHelpFormatter, Namespace, set_parsing_settings

from rp2f.commands.messages import shorten
from rp2f.errors import InputError


class _PlainTypes(DefaultHelpFormatter):
    """Shows an option's type and range, without its role and the brackets around them."""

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
    def __init__(self, *args: Any, **options: Any) -> None:
        options["formatter_class"] = _PlainTypes
        super().__init__(*args, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


def parsed(parser: ArgumentParser, args: list[str]) -> Namespace:
    warnings.filterwarnings("ignore", module="PIL")  # about metadata and size, not pixels
    warnings.filterwarnings("ignore", r"\s*(Changing class_path|By default only one Jsonargparse)")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        _refuse_nulls(parser, config := parser.parse_args(args))
    except ArgumentError as error:
        keys = [action.dest for action in parser._actions]
        raise InputError(shorten(str(error), keys)) from error
    return config


def _refuse_nulls(parser: ArgumentParser, config: Namespace) -> None:
    """jsonargparse takes null for any type, unless it has another marker for "not given".

    That marker is not left on, because with it some nulls are written out as the text "None".
    """
    set_parsing_settings(unset_sentinel=True)
    try:
        parser.validate(config)
    except (TypeError, KeyError) as error:
        parser.error(str(error), error)
    finally:
        set_parsing_settings(unset_sentinel=False)
