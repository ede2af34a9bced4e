"""Group runs into those that are averaged and those that are compared, and name the groups."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from rp2f.config.settings import Settings, result_settings
from rp2f.results.metrics import Matrix, mean_matrix
from rp2f.results.record import DOMAINS, IMAGES, Record

# Runs are comparable if they agree in the settings whose keys start with one of these.
_PROTOCOL_KEYS = (
    *("protocol", "data.", "backbone.", "trainer.max_epochs", "trainer.limit_train_batches"),
    *("split", "held_out", "batch_statistics", "scenario", DOMAINS, *IMAGES),
)
_MIN_SWEPT_VALUES = 3


class Variant(NamedTuple):
    """Runs that differ only in their seed and their class order."""

    label: str
    runs: list[Record]

    @property
    def is_joint(self) -> bool:
        return self.runs[0].method == "joint"


class Protocol(NamedTuple):
    """Variants that share data, tasks, backbone and epochs, and were scored in the same way."""

    title: str
    scenario: str
    variants: list[Variant]

    @property
    def stepwise(self) -> list[Variant]:
        """The variants that were scored after each of several tasks."""
        return [each for each in self.variants if len(each.runs[0].matrices["task_il"]) > 1]

    @property
    def joint_runs(self) -> list[Record]:
        """The runs of the only joint variant, if there is just one. A stepwise one is preferred."""
        joint = [v for v in self.stepwise if v.is_joint] or [v for v in self.variants if v.is_joint]
        return joint[0].runs if len(joint) == 1 else []

    def joint_matrix(self, like: Record) -> Matrix:
        """Return joint training's mean Class-IL matrix in a run's class order. It may be empty."""
        runs = [run for run in self.joint_runs if class_order(run) == class_order(like)]
        return mean_matrix([run.matrices["class_il"] for run in runs])


class Series(NamedTuple):
    """Variants that differ only in the numeric setting `key`, by its value."""

    title: str
    key: str
    variants: dict[float, Variant]


def group(records: Iterable[Record]) -> list[Protocol]:
    groups = _group_by(sorted(_with_assumed_inputs(records), key=_sort_key), _protocol_identity)
    groups.sort(key=lambda runs: _protocol_name(runs[0]))
    protocols = []
    for title, runs in _labelled(groups, _protocol_name, _protocol_settings):
        variants = _labelled(_group_by(runs, variant_identity), _variant_name, _settings)
        protocols.append(Protocol(title, runs[0].scenario, [Variant(*each) for each in variants]))
    return protocols


def swept(protocols: Sequence[Protocol]) -> Iterator[Series]:
    """Yield the series. Their setting may be a protocol's, such as the number of tasks."""
    candidates: dict[tuple[str, str], dict[float, Variant]] = defaultdict(dict)
    for variant in (variant for protocol in protocols for variant in protocol.variants):
        settings = _settings(variant.runs[0])
        for key, value in settings.items():
            if _is_number(value):
                may_differ = [key, "method.name", *(IMAGES if key.startswith("data.") else ())]
                candidates[key, _as_json(settings | dict.fromkeys(may_differ))][value] = variant
    for (key, _), variants in candidates.items():
        if len(variants) >= _MIN_SWEPT_VALUES:
            run = variants[min(variants)].runs[0]
            title = f"{run.method} on {_protocol_name(run)}"
            yield Series(printable(title), printable(key), variants)


def variant_identity(run: Record) -> str:
    """Return a text that is equal for the runs of one variant."""
    rows = len(run.matrices["task_il"])
    return _as_json([_variant_name(run), run.method, _settings(run), _classes(run), rows])


def class_order(run: Record) -> int | None:
    return run.config.get("data", {}).get("class_order_seed")


def printable(text: str) -> str:
    """Return the text on one line, with control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def _with_assumed_inputs(records: Iterable[Record]) -> Iterator[Record]:
    """On a public data set, give a run that recorded no inputs those of the comparable runs."""
    for runs in _group_by(records, lambda run: _protocol_identity(replace(run, inputs=None))):
        known = {tuple(map(run.inputs.get, IMAGES)) for run in runs if run.inputs}
        assumed = None
        if len(known) == 1 and _settings(runs[0]).get("data.dataset") != "folders":
            assumed = dict(zip(IMAGES, known.pop(), strict=True))
        yield from (replace(run, inputs=run.inputs or assumed) for run in runs)


def _settings(run: Record) -> Settings:
    """Return everything that decided a run's result, except for its seeds."""
    return result_settings(run.config) | {
        "seed_everything": None,
        "data.class_order_seed": None,
        "readouts": "+".join(run.readouts),
        "revision": "+".join(map(str, run.revisions)),
        **(run.inputs or {}),
        **({"unrelated": run.unrelated} if run.unrelated else {}),
        "split": run.split,
        "held_out": run.held_out,
        "batch_statistics": run.batch_statistics,
    }


def _protocol_settings(run: Record) -> Settings:
    # A stream's `window` limits the method's memory, so it separates rows and not tables.
    settings = _settings(run) | {"data.window": None, "scenario": run.scenario}
    return {key: value for key, value in settings.items() if key.startswith(_PROTOCOL_KEYS)}


def _classes(run: Record) -> tuple[list[str], list[int]]:
    """Return the class names, sorted if a seed decided their order, and the tasks' sizes."""
    shuffled = class_order(run) is not None or run.scenario != "classes"
    names = [*chain(*run.tasks)]
    return sorted(names) if shuffled else names, [*map(len, run.tasks)]


def _protocol_identity(run: Record) -> str:
    return _as_json([_protocol_settings(run), _classes(run)])


def _variant_name(run: Record) -> str:
    return str(run.config.get("variant") or run.method)


def _protocol_name(run: Record) -> str:
    settings = _settings(run)
    name = str(settings.get("protocol") or settings.get("data.dataset") or "unnamed protocol")
    name += "" if run.scenario == "classes" else f", {run.scenario}"
    name += "" if run.split == "test" else f", {run.split} images"
    name += f", held-out {printable(run.held_out)}" if run.held_out else ""
    return name + (", test-batch statistics" if run.batch_statistics else "")


def _labelled(
    groups: list[list[Record]],
    name_of: Callable[[Record], str],
    settings_of: Callable[[Record], Settings],
) -> Iterator[tuple[str, list[Record]]]:
    """Label each group with its name, and the settings in which groups of that name differ."""
    named = [(name_of(runs[0]), settings_of(runs[0]), runs) for runs in groups]
    uses = Counter[str]()
    for name, own, runs in named:
        namesakes = [settings for other, settings, _ in named if other == name]
        keys = sorted({k for s in namesakes for k in s | own if s.get(k) != own.get(k)})
        details = ", ".join(f"{key} {own.get(key, 'unset')}" for key in keys)
        label = printable(f"{name} ({details})" if details else name)
        uses[label] += 1
        yield label if uses[label] == 1 else f"{label} ({uses[label]})", runs


def _sort_key(run: Record) -> tuple[Any, ...]:
    values = [
        (key, value, "") if _is_number(value) else (key, 0, str(value))
        for key, value in sorted(_settings(run).items())
    ]
    return run.method, values, _variant_name(run), run.seed, str(class_order(run))


def _group_by(runs: Iterable[Record], key: Callable[[Record], str]) -> list[list[Record]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _as_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
