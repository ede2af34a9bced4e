"""A study: its variants, seeds and grids, and the settings and folder of each of its runs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from rp2f.config.parser import Layer
from rp2f.config.settings import Settings, as_list
from rp2f.errors import InputError, require_range
from rp2f.storage.config_files import read_layer
from rp2f.storage.migrations.settings import migrated_config
from rp2f.sweeps.job import Job
from rp2f.sweeps.search import Point, Search, point_text, points_of
from rp2f.training.run_config import configure

MAX_RUNS = 10_000
SEARCH = ".search"  # `report` passes over hidden folders
_ALIKE = {"recipe": "none"}  # or a protocol would give a recipe to only some of the methods
_RESERVED = ("run_dir", "seed_everything", "variant", "stop_after_task", "restart")


class Entry(NamedTuple):
    """A variant on a protocol. `points` are its grid's, if it has one."""

    label: str
    layers: list[Layer]
    place: Path
    points: list[Point]


@dataclass(frozen=True)
class Study:
    """Each run gets, in this order: a protocol, `settings`, a variant, `flags` and a grid's point.

    Files are looked for in the folders `beside` the study before the places where `fit` looks.
    """

    protocols: list[str] | str
    variants: dict[Any, Any]
    seeds: list[int] | int
    settings: dict[Any, Any] | None
    flags: Sequence[str]
    beside: list[Path]
    orders: list[int] | None = None
    grid: Any = None
    search: Search = field(default_factory=Search)

    def __post_init__(self) -> None:
        protocols, seeds = as_list(self.protocols), as_list(self.seeds)
        for key, given in (("protocol", protocols), ("variants", self.variants), ("seeds", seeds)):
            if not given:
                raise InputError(f"The study's {key} cannot be empty.")
        _require_few(len(protocols) * len(self.variants) * len(seeds))
        for seed in seeds:
            require_range("seeds", seed, at_least=0, below=2**32)
            if seeds.count(seed) > 1:
                raise InputError(f"seeds lists {seed} twice.")
        if self.orders is not None and len(self.orders) < len(seeds):
            raise InputError(f"orders needs one class order for each of the {len(seeds)} seeds.")
        if any(name is None or isinstance(name, bool) for name in self.variants):
            raise InputError("A variant named yes, no, on, off, true, false or null needs quotes.")

    def entries(self) -> list[Entry]:
        protocols, names = as_list(self.protocols), [str(name) for name in self.variants]
        stems = _folder_names([Path(protocol).stem for protocol in protocols], "protocols")
        variants = zip(names, _folder_names(names, "variants"), self.variants.values(), strict=True)
        entries, runs = [], 0
        for (protocol, stem), (name, place, own) in product(
            zip(protocols, stems, strict=True), variants
        ):
            label, layers = f"{name} on {stem}", [protocol, _ALIKE, self.settings, *as_list(own)]
            stack = [
                *(self._layer(label, each) for each in layers if each is not None),
                Layer({"variant": name}),
            ]
            grids = [self.grid, *(each.get("grid") for each in layers if isinstance(each, dict))]
            points = [*islice(points_of(label, [g for g in grids if g is not None]), MAX_RUNS + 1)]
            _require_few(runs := runs + len(points) + len(as_list(self.seeds)))
            entries.append(Entry(label, stack, Path(stem, place), points))
        return entries

    def repeats(self, entry: Entry, point: Point, folder: Path) -> list[Job]:
        """Return a job for each seed."""
        seeds = as_list(self.seeds)
        orders: Sequence[int | None] = self.orders or [None for _ in seeds]
        each = {
            order: self._settings(entry, entry.label, point, order)
            for order in {*orders[: len(seeds)]}
        }
        return [
            Job(entry.label, each[order], seed, folder / entry.place / f"seed{seed}")
            for seed, order in zip(seeds, orders, strict=False)
        ]

    def trials(self, entry: Entry, folder: Path) -> list[Job]:
        """Return a job for each point of the grid, with the first seed and on validation images."""
        jobs, seed, order = [], as_list(self.seeds)[0], self.orders[0] if self.orders else None
        for point in entry.points:
            label = f"{entry.label}, {(text := point_text(point))}"
            name = f"{_folder_names([text], 'points')[0]}-{crc32(text.encode()):08x}"
            settings = self._settings(
                entry, label, point | {"data.validation": self.search.validation}, order
            )
            place = folder / SEARCH / entry.place / name / f"seed{seed}"
            jobs.append(Job(label, settings, seed, place, trial=True, until=self.search.tasks))
        return jobs

    def _settings(self, entry: Entry, label: str, point: Point, order: int | None) -> Settings:
        last = point | ({} if order is None else {"data.class_order_seed": order})
        layers = [*entry.layers, replace(self._layer(label, last), beats_flags=True)]
        with labelled(label):
            config = configure(layers, self.flags)
            if config.stop_after_task or config.restart:
                raise InputError("stop_after_task and restart cannot be set for a study's runs.")
        return config.settings

    def _layer(self, label: str, given: Any) -> Layer:
        if isinstance(given, str):
            own = [path for folder in self.beside if (path := folder / given).is_file()]
            with labelled(label):
                return read_layer(own[0] if own else given)
        if not isinstance(given, dict):
            raise InputError(f"{label}: {given} is neither a file nor `key: value` settings.")
        if reserved := [key for key in _RESERVED if key in given]:
            raise InputError(f"{label}: {reserved[0]} cannot be set for a study's runs.")
        return Layer(migrated_config({key: value for key, value in given.items() if key != "grid"}))


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Begin any error with the label of the variant that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error


def _require_few(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"The study has {runs:,} runs or more, and the limit is {MAX_RUNS:,}.")


def _folder_names(names: Sequence[str], kind: str) -> list[str]:
    """Return folder names that every file system accepts and tells apart."""
    taken: dict[str, str] = {}
    folders = [re.sub(r"[^\w+.=-]+", "_", name)[:60].strip(".") or "_" for name in names]
    for name, folder in zip(names, folders, strict=True):
        if folder.casefold() in taken:
            raise InputError(
                f"The {kind} {taken[folder.casefold()]!r} and {name!r} would share the folder "
                f"{folder}. Rename one."
            )
        taken[folder.casefold()] = name
    return folders
