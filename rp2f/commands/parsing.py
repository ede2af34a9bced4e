"""Parsing with short errors. It does without Lightning, which takes seconds to import."""

import logging
import warnings
from argparse import ArgumentError
from typing import NoReturn

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings

from rp2f.commands.messages import shorten
from rp2f.errors import InputError


class Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ArgumentError(None, message) from ex


def parsed(parser: ArgumentParser, args: list[str]) -> Namespace:
    warnings.filterwarnings("ignore", module="PIL")  # about metadata and size, not pixels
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
