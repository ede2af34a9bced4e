"""Which runs may be averaged, which may be compared, and what to call them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

from rp2f.config.settings import Settings, result_settings
from rp2f.results.metrics import Matrix, mean_matrix
from rp2f.results.record import DOMAINS, IMAGES, Record

T = TypeVar("T")

_OF_PROTOCOL = (
    *("protocol", "data.", "backbone.", "trainer.max_epochs", "trainer.limit_train_batches"),
    *("split", "held_out", "batch_statistics", "scenario", DOMAINS, *IMAGES),
)
_FEWEST_SWEPT_VALUES = 3


@dataclass(frozen=True)
class Variant:
    """Runs that differ in nothing but their seed and their class order."""

    label: str
    runs: list[Record]

    @property
    def is_joint(self) -> bool:
        return self.runs[0].method == "joint"

    @property
    def orders(self) -> frozenset[int | None]:
        return frozenset(map(order_of, self.runs))


@dataclass(frozen=True)
class Protocol:
    """Variants that share data, tasks, backbone and epochs, and were scored in the same way."""

    title: str
    variants: list[Variant]

    @property
    def stepwise(self) -> list[Variant]:
        """Those that were scored after each of several tasks."""
        return [each for each in self.variants if len(each.runs[0].matrices["task_il"]) > 1]

    @property
    def scenario(self) -> str:
        return self.variants[0].runs[0].scenario

    @property
    def joint(self) -> Variant | None:
        """Unless it ran with none or several settings. Runs on every prefix come first."""
        joint = [v for v in self.stepwise if v.is_joint] or [v for v in self.variants if v.is_joint]
        return joint[0] if len(joint) == 1 else None

    def joint_matrix(self, like: Record) -> Matrix | None:
        """Joint training's mean Class-IL accuracies, in a run's class order."""
        runs = [r for r in self.joint.runs if order_of(r) == order_of(like)] if self.joint else []
        return mean_matrix([run.matrices["class_il"] for run in runs]) if runs else None


@dataclass(frozen=True)
class Series:
    """Variants that differ in nothing but one number, in its rising order."""

    title: str
    key: str
    points: list[tuple[float, Variant]]


def group(records: Iterable[Record]) -> list[Protocol]:
    groups = _grouped(sorted(_with_public_images(records), key=_order), _protocol_identity)
    groups.sort(key=lambda runs: _protocol_name(runs[0]))
    titles = _told_apart([(_protocol_name(g[0]), _protocol_settings(g[0])) for g in groups])
    return [Protocol(title, _variants(runs)) for title, runs in zip(titles, groups, strict=True)]


def swept(protocols: Sequence[Protocol]) -> list[Series]:
    """The number may be the protocol's own, such as the count of tasks or of epochs."""
    candidates: dict[tuple[str, str], dict[float, Variant]] = defaultdict(dict)
    for variant in (variant for protocol in protocols for variant in protocol.variants):
        settings = _settings(variant.runs[0])
        for key, value in settings.items():
            if _is_number(value):
                rest = _text(
                    settings
                    | dict.fromkeys((key, "method.name", *IMAGES * key.startswith("data.")))
                )
                candidates[key, rest][value] = variant
    series = []
    for (key, _), variants in candidates.items():
        if len(variants) >= _FEWEST_SWEPT_VALUES:
            run = variants[min(variants)].runs[0]
            title = printable(f"{run.method} on {_protocol_name(run)}")
            series.append(Series(title, printable(key), sorted(variants.items())))
    return series


def identity(record: Record) -> str:
    """Equal for the runs of one variant."""
    shape = len(record.matrices["task_il"])
    return _text([_name(record), record.method, _settings(record), _classes(record), shape])


def order_of(record: Record) -> int | None:
    return record.config.get("data", {}).get("class_order_seed")


def printable(text: str) -> str:
    """On one line, with control characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def _with_public_images(records: Iterable[Record]) -> Iterator[Record]:
    """On a public data set, a run without recorded inputs gets those of the other runs."""
    for runs in _grouped(records, lambda run: _protocol_identity(replace(run, inputs=None))):
        known = {tuple(map(run.inputs.get, IMAGES)) for run in runs if run.inputs}
        assumed = None
        if len(known) == 1 and _settings(runs[0]).get("data.dataset") != "folders":
            assumed = dict(zip(IMAGES, known.pop(), strict=True))
        yield from (replace(run, inputs=run.inputs or assumed) for run in runs)


def _variants(records: list[Record]) -> list[Variant]:
    groups = _grouped(records, identity)
    labels = _told_apart([(_name(runs[0]), _settings(runs[0])) for runs in groups])
    return [Variant(label, runs) for label, runs in zip(labels, groups, strict=True)]


def _settings(record: Record) -> Settings:
    settings = result_settings(record.config) | {
        "seed_everything": None,
        "data.class_order_seed": None,
        "readouts": "+".join(record.readouts),
    }
    settings |= {"revision": "+".join(map(str, record.revisions)), **(record.inputs or {})}
    if record.unrelated:
        settings["unrelated"] = record.unrelated
    return settings | {
        "split": record.split,
        "held_out": record.held_out,
        "batch_statistics": record.batch_statistics,
    }


def _protocol_settings(record: Record) -> Settings:
    """A stream's `window` is what a method may hold, and so stands in its row."""
    settings = _settings(record) | {"data.window": None, "scenario": record.scenario}
    return {key: value for key, value in settings.items() if key.startswith(_OF_PROTOCOL)}


def _classes(record: Record) -> tuple[list[str], list[int]]:
    """Its classes and its tasks' sizes, without an order that a seed has drawn."""
    drawn = order_of(record) is not None or record.scenario != "classes"
    names = [*chain(*record.tasks)]
    return sorted(names) if drawn else names, [*map(len, record.tasks)]


def _protocol_identity(record: Record) -> str:
    return _text([_protocol_settings(record), _classes(record)])


def _name(record: Record) -> str:
    return str(record.config.get("variant") or record.method)


def _protocol_name(record: Record) -> str:
    settings = _settings(record)
    name = str(settings.get("protocol") or settings.get("data.dataset") or "unnamed protocol")
    name += "" if record.scenario == "classes" else f", {record.scenario}"
    name += "" if record.split == "test" else f", {record.split} images"
    name += f", held-out {printable(record.held_out)}" if record.held_out else ""
    return name + (", test-batch statistics" if record.batch_statistics else "")


def _told_apart(named: Sequence[tuple[str, Settings]]) -> list[str]:
    """Each name, followed by the settings in which it differs from its namesakes."""
    labels, uses = [], Counter[str]()
    for name, own in named:
        namesakes = [settings for other, settings in named if other == name]
        keys = sorted({k for s in namesakes for k in s | own if s.get(k) != own.get(k)})
        details = ", ".join(f"{key} {own.get(key, 'unset')}" for key in keys)
        label = printable(f"{name} ({details})" if details else name)
        uses[label] += 1
        labels.append(label if uses[label] == 1 else f"{label} ({uses[label]})")
    return labels


def _order(record: Record) -> tuple[Any, ...]:
    values = [
        (key, value, "") if _is_number(value) else (key, 0, str(value))
        for key, value in sorted(_settings(record).items())
    ]
    return record.method, values, _name(record), record.seed, str(order_of(record))


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
