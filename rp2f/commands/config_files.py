"""Finding the file that a `--config` names, and checking that it can mean only one thing."""

import json
from difflib import get_close_matches
from importlib import resources
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from rp2f.errors import InputError
from rp2f.formats import CONFIG_MARK
from rp2f.formats.migrations.settings import ignored_its_seed

MAX_BYTES = 2**20


def shipped_configs() -> dict[str, Path]:
    folder = Path(str(resources.files("rp2f.configs")))
    return {path.name: path for path in sorted(folder.glob("*/*.yaml"))}


def with_configs_located(args: list[str]) -> list[str]:
    """The command line with each configuration's name replaced by its path."""
    located: list[str] = []
    for arg in args:
        if arg.startswith("--config="):
            located.append("--config")
            arg = arg.removeprefix("--config=")
        if located[-1:] not in (["--config"], ["-c"]):
            located.append(arg)
        elif not (settings := read_config(path := _locate(arg))):
            located.append("{}")
        else:
            located.append(str(path))
            if ignored_its_seed(settings) and path.read_bytes().startswith(CONFIG_MARK.encode()):
                located.append("--data.class_order_seed=null")
    return located


def setting_in_configs(args: list[str], key: str) -> str | None:
    """The text that the last `--config` with this top-level key gives it."""
    found = None
    for flag, file in pairwise(with_configs_located(args)):
        if flag in ("--config", "-c") and not file.startswith("{"):
            found = read_config(Path(file)).get(key, found)
    return None if found is None else str(found)


def _locate(name: str) -> Path:
    local, shipped = Path(name).expanduser(), shipped_configs()
    if local.is_file():
        return local
    if found := shipped.get(name) or shipped.get(f"{name}.yaml"):
        return found
    close = get_close_matches(name, shipped, n=1, cutoff=0.8)
    hint = f"Did you mean {close[0]}?" if close else f"Shipped: {', '.join(sorted(shipped))}."
    raise InputError(f"There is no configuration file {name}. {hint}")


def read_config(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a configuration.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        root, settings = yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text)
        json.dumps(settings, default=str, skipkeys=True)  # an anchor may contain itself
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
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


def _refuse_repeated_keys(path: Path, node: yaml.Node, visited: set[yaml.Node]) -> None:
    """YAML loaders keep the last of two `data:` blocks and silently drop the first."""
    if not isinstance(node, yaml.MappingNode) or node in visited:
        return
    visited.add(node)
    names = set()
    for key, value in node.value:
        if str(key.value) in names:
            raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value} is set twice.")
        names.add(str(key.value))
        _refuse_repeated_keys(path, value, visited)
