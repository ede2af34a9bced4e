"""From a study to one `rp2f fit` command line and folder for each run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rp2f.errors import InputError, require_range
from rp2f.formats.migrations.settings import migrated_config
from rp2f.options.settings import as_flags
from rp2f.studies.job import Job

MAX_RUNS = 10_000
_RESERVED = (
    *("run_dir", "seed_everything", "variant", "stop_after_task", "restart"),
    *("print_config", "help"),
)
T = TypeVar("T")


@dataclass(frozen=True)
class Study:
    """Each run is given, in this order: a protocol, `settings`, a variant and `flags`.

    Files are looked for in the folders `beside` the study before the places where `fit` looks.
    """

    protocols: list[str] | str
    variants: dict[Any, Any]
    seeds: list[int] | int
    settings: dict[Any, Any] | None
    flags: list[str]
    beside: list[Path]

    def __post_init__(self) -> None:
        protocols, seeds = _listed(self.protocols), _listed(self.seeds)
        for key, given in (("protocol", protocols), ("variants", self.variants), ("seeds", seeds)):
            if not given:
                raise InputError(f"The study's {key} cannot be empty.")
        if (runs := len(protocols) * len(self.variants) * len(seeds)) > MAX_RUNS:
            raise InputError(f"The study has {runs:,} runs, and the limit is {MAX_RUNS:,}.")
        for seed in seeds:
            require_range("seeds", seed, at_least=0, below=2**32)
            if seeds.count(seed) > 1:
                raise InputError(f"seeds lists {seed} twice.")
        if any(name is None or isinstance(name, bool) for name in self.variants):
            raise InputError("A variant named yes, no, on, off, true, false or null needs quotes.")

    def variants_under(self, folder: Path) -> Iterator[tuple[str, list[str], list[Job]]]:
        """For each protocol and variant: a label, the options of `fit`, and a job for each seed."""
        protocols, names = _listed(self.protocols), [str(name) for name in self.variants]
        stems = _folder_names([Path(protocol).stem for protocol in protocols], "protocols")
        variants = list(
            zip(names, _folder_names(names, "variants"), self.variants.values(), strict=True)
        )
        for protocol, stem in zip(protocols, stems, strict=True):
            for name, place, layers in variants:
                label = f"{name} on {stem}"
                args = self._args(label, [protocol, self.settings, *_listed(layers)])
                args += [*self.flags, f"--variant={name}"]
                jobs = [
                    Job(f"{label}, seed {seed}", args, seed, folder / stem / place / f"seed{seed}")
                    for seed in _listed(self.seeds)
                ]
                yield label, args, jobs

    def _args(self, label: str, layers: Sequence[Any]) -> list[str]:
        args = []
        for layer in layers:
            if isinstance(layer, str):
                own = [path for folder in self.beside if (path := folder / layer).is_file()]
                args += ["--config", str(own[0]) if own else layer]
            elif isinstance(layer, dict):
                if reserved := [key for key in _RESERVED if key in layer]:
                    raise InputError(f"{label}: {reserved[0]} cannot be set for a study's runs.")
                args += as_flags(migrated_config(layer))
            elif layer is not None:
                raise InputError(f"{label}: {layer} is neither a file nor `key: value` settings.")
        return args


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


def _listed(value: list[T] | T) -> list[T]:
    return value if isinstance(value, list) else [value]
