"""Digests of source code, which tell whether rp2f or a user's own classes have changed."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from rp2f.index import digests

_LIBRARIES = {"rp2f", "lightning", "torch", "torchvision", "timm", *sys.stdlib_module_names}


@cache
def release() -> str:
    """Return rp2f's version, with a digest that tells two checkouts of one version apart."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{version('rp2f')}+{digests.short(file.read_bytes() for file in files)}"


def source_digests(named: set[str]) -> dict[str, str]:
    """Digest these modules and the user's own that they import. Comments do not count."""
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
                waiting += _imports(
                    tree, name if file.stem == "__init__" else name.rpartition(".")[0]
                )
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
    """Find a module's source without importing it or the packages above it."""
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
