"""jsonargparse's errors, which can run to a dozen lines, as one sentence that names the key."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

_UNKNOWN = re.compile(
    r"Group '(?P<group>.+?)' does not accept option '(?P<option>.+?)'"
    r"|Option '(?P<key>.+?)' is not accepted"
    r"|unrecognized arguments: --(?P<flag>[^\s=]+)"
)
_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


def shorten(message: str, known_keys: Sequence[str]) -> str:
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
