"""Fingerprints of the code and the files that a run's settings name."""

import ast
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from pkgutil import resolve_name as resolve_class
from typing import Any

from lightning.pytorch import callbacks

from rp2f.data import digests
from rp2f.data.module import TaskData
from rp2f.results.inputs import CALLBACKS, DOMAINS, IMAGES, Inputs, changes
from rp2f.results.record import Record

_LIBRARIES = {"rp2f", "lightning", "torch", "torchvision", "timm", *sys.stdlib_module_names}
_MONITORS = (
    *(callbacks.DeviceStatsMonitor, callbacks.LearningRateMonitor),
    *(callbacks.ModelSummary, callbacks.ThroughputMonitor),
)


@cache
def release() -> str:
    """The version, and a digest that tells two checkouts of one version apart."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{version('rp2f')}+{digests.short(file.read_bytes() for file in files)}"


def inputs_of(settings: dict[str, Any], data: TaskData | None) -> dict[str, str | None]:
    """`data` has read its images, or is None if they are gone.

    The settings are the user's own, so their classes are imported.
    """
    acting = _acting_callbacks(settings)
    parts = [
        settings[key] for key in ("backbone", "method", "optimizer", "lr_scheduler", "readouts")
    ]
    parts += [settings["data"]["transforms"], settings["trainer"].get("plugins"), acting]
    named = {text.rpartition(".")[0] for text in _texts(parts)} & sys.modules.keys()
    inputs: dict[str, str | None] = {**(data.fingerprints if data else dict.fromkeys(IMAGES))}
    if not data and settings["data"]["scenario"] == "domains":
        inputs[DOMAINS] = None
    inputs |= {f"source of {name}": digest for name, digest in sorted(_sources(named).items())}
    if acting:
        inputs[CALLBACKS] = ", ".join(map(_describe, acting))
    file = settings["backbone"].get("init_args", {}).get("weights")
    if isinstance(file, str) and "ckpt_path" not in settings:
        inputs["backbone.weights"] = None  # a run that has begun can do without the file
        with suppress(OSError):
            inputs["backbone.weights"] = f"{digests.of_file(Path(file).expanduser()) % 2**48:012x}"
    return inputs


def changed_inputs(record: Record, settings: dict[str, Any], inputs: Inputs) -> list[str]:
    if record.inputs is not None:
        return changes(record.inputs, inputs)
    had = _callbacks(record.config)  # all that format 1 says of its inputs
    added = [_describe(each) for each in _acting_callbacks(settings) if each not in had]
    return [f"  {CALLBACKS}: now also {', '.join(added)}"] if added else []


def _callbacks(settings: dict[str, Any]) -> list[dict[str, Any]]:
    given = settings.get("trainer", {}).get("callbacks") or []
    return given if isinstance(given, list) else [given]


def _acting_callbacks(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Any callback may change the training, unless it is known or says that it does not."""
    kinds = [(each, resolve_class(each["class_path"])) for each in _callbacks(settings)]
    return [
        each
        for each, kind in kinds
        if not (kind in _MONITORS or getattr(kind, "only_watches", False))
    ]


def _describe(callback: dict[str, Any]) -> str:
    options = callback.get("init_args", {}) | callback.get("dict_kwargs", {})
    digest = digests.short([json.dumps(options, sort_keys=True).encode()])  # they may name files
    return callback["class_path"] + (f" ({digest})" if options else "")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _sources(named: set[str]) -> dict[str, str]:
    """A digest of these modules and of the user's own that they import, comments apart."""
    packages = {name.partition(".")[0] for name in named}
    found, waiting, visited = {}, [*named], set()
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in visited or package in _LIBRARIES or not (file := _file_of(name)):
            continue
        visited.add(name)
        if package in packages or not {"site-packages", "dist-packages"} & set(file.parts):
            with suppress(SyntaxError):  # in a module that is named and never imported
                tree = ast.parse(file.read_bytes())
                found[name] = digests.short([ast.unparse(tree).encode(errors="replace")])
                waiting += _imports(tree, name if file.stem == "__init__" else _parent(name))
    return found


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path | None:
    """Found without importing it, or the packages above it."""
    package, *inner = module.split(".")
    try:
        spec = find_spec(package)
    except ValueError:  # the running script
        spec = None
    if spec is None:
        return None
    stems = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
    files = [f for stem in stems for f in (stem / "__init__.py", stem.with_suffix(".py"))]
    files = files if inner else [Path(spec.origin or "")]
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def _parent(module: str) -> str:
    return module.rpartition(".")[0]
