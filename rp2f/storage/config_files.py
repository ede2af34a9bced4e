"""Find the configuration file that `--config` names, and read it safely."""

import json
import os
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import resources
from pathlib import Path

import yaml

from rp2f.config.parser import Layer
from rp2f.config.settings import Settings
from rp2f.errors import InputError
from rp2f.storage import CONFIG_MARK
from rp2f.storage.migrations.settings import migrated_config

MAX_BYTES = 2**20


@cache
def shipped_configs() -> dict[str, Path]:
    """Return the files that come with rp2f, by name."""
    folder = Path(str(resources.files("rp2f.configs")))
    return {path.name: path for path in sorted(folder.glob("*/*.yaml"))}


def shipped(folder: str) -> dict[str, Path]:
    """Return the shipped `protocols`, `methods` or `recipes`, by their names without `.yaml`."""
    return {path.stem: path for path in shipped_configs().values() if path.parent.name == folder}


def read_layer(name: str | os.PathLike[str]) -> Layer:
    """Read and migrate a local file, or else the shipped one of that name. JSON text works too."""
    if (name := os.fspath(name)).startswith("{"):
        return Layer(_parse("--config", name))
    if (path := _locate(name)).stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a configuration.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    stored = _parse(path, text)
    settings = migrated_config(stored, of_a_run=text.startswith(CONFIG_MARK))
    folder = path.parent.name if path in shipped_configs().values() else None
    return Layer(settings, path, folder, verbatim=bool(stored) and settings == stored)


def _locate(name: str) -> Path:
    local, own = Path(name).expanduser(), shipped_configs()
    if local.is_file():
        return local
    if found := own.get(name) or own.get(f"{name}.yaml"):
        return found
    close = get_close_matches(name, own, n=1, cutoff=0.8)
    hint = f"Did you mean {close[0]}?" if close else f"Shipped: {', '.join(sorted(own))}."
    raise InputError(f"There is no configuration file {name}. {hint}")


@lru_cache(64)  # a sweep reads the same files for every variant, and no caller changes the result
def _parse(path: object, text: str) -> Settings:
    try:
        root, settings = yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text)
        json.dumps(settings, default=str, skipkeys=True)  # an anchor may contain itself
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML.") from error
    if root is None or root.value == "":
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} should hold `key: value` lines.")
    _refuse_repeated_keys(path, root, visited=set())
    return settings


def _refuse_repeated_keys(path: object, node: yaml.Node, visited: set[yaml.Node]) -> None:
    """Refuse a key that is set twice, since YAML loaders silently drop the first value."""
    if not isinstance(node, yaml.MappingNode) or node in visited:
        return
    visited.add(node)
    names = set()
    for key, value in node.value:
        if str(key.value) in names:
            raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value} is set twice.")
        names.add(str(key.value))
        _refuse_repeated_keys(path, value, visited)
