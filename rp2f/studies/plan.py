"""From a study to one `rp2f fit` command line and folder for each run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from rp2f.errors import InputError, require_range
from rp2f.formats.migrations.settings import migrated_config
from rp2f.options.settings import as_flags
from rp2f.studies.job import Job
from rp2f.studies.search import Point, Search, listed, points_of, spelt

MAX_RUNS = 10_000
SEARCH = ".search"  # `report` passes over hidden folders
_ALIKE = {"recipe": "none"}  # or a protocol would give one to some of the methods alone
_RESERVED = (
    *("run_dir", "seed_everything", "variant", "stop_after_task", "restart"),
    *("print_config", "help"),
)


class Entry(NamedTuple):
    """A variant on a protocol. `points` are its grid's, if it has one."""

    label: str
    args: list[str]
    place: Path
    points: list[Point]


@dataclass(frozen=True)
class Study:
    """Each run is given, in this order: a protocol, `settings`, a variant, `flags` and its point.

    Files are looked for in the folders `beside` the study before the places where `fit` looks.
    """

    protocols: list[str] | str
    variants: dict[Any, Any]
    seeds: list[int] | int
    settings: dict[Any, Any] | None
    flags: list[str]
    beside: list[Path]
    orders: list[int] | None = None
    grid: Any = None
    search: Search = field(default_factory=Search)

    def __post_init__(self) -> None:
        protocols, seeds = listed(self.protocols), listed(self.seeds)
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
        protocols, names = listed(self.protocols), [str(name) for name in self.variants]
        stems = _folder_names([Path(protocol).stem for protocol in protocols], "protocols")
        variants = zip(names, _folder_names(names, "variants"), self.variants.values(), strict=True)
        entries, runs = [], 0
        for (protocol, stem), (name, place, own) in product(
            zip(protocols, stems, strict=True), variants
        ):
            label, layers = f"{name} on {stem}", [protocol, _ALIKE, self.settings, *listed(own)]
            args = [*self._args(label, layers), *self.flags, f"--variant={name}"]
            grids = [self.grid, *(each.get("grid") for each in layers if isinstance(each, dict))]
            points = [*islice(points_of(label, [g for g in grids if g is not None]), MAX_RUNS + 1)]
            _require_few(runs := runs + len(points) + len(listed(self.seeds)))
            entries.append(Entry(label, args, Path(stem, place), points))
        return entries

    def repeats(self, entry: Entry, point: Point, folder: Path) -> list[Job]:
        """A job for each seed."""
        args = [*entry.args, *self._args(entry.label, [point])]
        return [
            Job(
                f"{entry.label}, seed {seed}",
                args + ([f"--data.class_order_seed={self.orders[index]}"] if self.orders else []),
                seed,
                folder / entry.place / f"seed{seed}",
            )
            for index, seed in enumerate(listed(self.seeds))
        ]

    def trials(self, entry: Entry, folder: Path) -> list[Job]:
        """A job for each point of the grid, with the first seed and on validation images."""
        jobs = []
        for point in entry.points:
            first, text = self.repeats(entry, point, folder)[0], spelt(point)
            name = f"{_folder_names([text], 'points')[0]}-{crc32(text.encode()):08x}"
            jobs.append(
                Job(
                    f"{entry.label}, {text}",
                    [*first.args, f"--data.validation={self.search.validation}"],
                    first.seed,
                    folder / SEARCH / entry.place / name / first.folder.name,
                    trial=True,
                    until=self.search.tasks,
                )
            )
        return jobs

    def _args(self, label: str, layers: Sequence[Any]) -> list[str]:
        args = []
        for layer in layers:
            if isinstance(layer, str):
                own = [path for folder in self.beside if (path := folder / layer).is_file()]
                args += ["--config", str(own[0]) if own else layer]
            elif isinstance(layer, dict):
                if reserved := [key for key in _RESERVED if key in layer]:
                    raise InputError(f"{label}: {reserved[0]} cannot be set for a study's runs.")
                args += as_flags(migrated_config({k: v for k, v in layer.items() if k != "grid"}))
            elif layer is not None:
                raise InputError(f"{label}: {layer} is neither a file nor `key: value` settings.")
        return args


def _require_few(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"The study has {runs:,} runs or more, and the limit is {MAX_RUNS:,}.")


def _folder_names(names: Sequence[str], kind: str) -> list[str]:
    """Names that any file system takes, and tells apart."""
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
