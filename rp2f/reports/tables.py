"""Means and sample standard deviations over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import get_args

from rp2f.errors import InputError
from rp2f.options.readout import ReadoutName
from rp2f.options.settings import decisive
from rp2f.reports.grouping import Protocol, Variant
from rp2f.results.record import SETTINGS, Record
from rp2f.results.scores import Row, bwt, forgetting_ratio

READOUTS = get_args(ReadoutName)
ACCURACIES = [f"{key}_{score}" for key in SETTINGS for score in ("acc", "bwt")]


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    sd: float | None = None

    @classmethod
    def of(cls, values: Sequence[float | None]) -> "Estimate":
        """Nothing, unless every value was measured."""
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return cls(None)
        return cls(fmean(known), stdev(known) if len(known) > 1 else None)


@dataclass(frozen=True)
class Line:
    label: str
    seeds: int
    estimates: dict[str, Estimate]


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    lines: list[Line]

    @property
    def columns(self) -> list[str]:
        """Once a run has scored both read-outs, each has its own."""
        keys = [*dict.fromkeys(key for line in self.lines for key in line.estimates)]
        of_readouts = [f"{name}_{key}" for name in READOUTS for key in ACCURACIES]
        both = any(line.estimates.keys() >= {*of_readouts} for line in self.lines)
        others = [key for key in keys if key not in (*ACCURACIES, *of_readouts)]
        return [*(of_readouts if both else ACCURACIES), *others]


def protocol_table(protocol: Protocol) -> Table:
    caption = "Mean ± sample standard deviation over seeds; ACC and BWT in percent."
    if any(run.scored[-1] is None for variant in protocol.variants for run in variant.runs):
        caption += " In runs that rp2f 0.1 scored, Class-IL ACC is a mean over tasks, not images."
    runs = {variant.label: variant.runs[0] for variant in protocol.variants}
    fitted = [label for label, run in runs.items() if run.readout == "fitted"]
    if 0 < len(fitted) < len(runs) and all(len(run.readouts) == 1 for run in runs.values()):
        caption += f" Only {', '.join(fitted)}: the fitted read-out, in place of the native one."
    reference = None
    if joint := protocol.joint_matrix:
        reference = joint[-1]
        caption += " The forgetting ratio is 0 at joint training's Class-IL accuracy, -1 at chance."
    elif any(variant.is_joint for variant in protocol.variants):
        caption += " There is no forgetting ratio, as joint training ran with several settings."
    return Table(protocol.title, caption, [_line(each, reference) for each in protocol.variants])


def average_table(protocols: Sequence[Protocol]) -> Table:
    """Each variant's means, averaged over the data sets."""
    datasets = {decisive(p.variants[0].runs[0].config).get("data.dataset") for p in protocols}
    titles = "; ".join(protocol.title for protocol in protocols)
    if not 2 <= len(protocols) == len(datasets):
        raise InputError(
            f"--average needs two or more data sets with one protocol each, not: {titles}."
        )
    tables = [{line.label: line for line in protocol_table(p).lines} for p in protocols]
    lines = []
    for label in tables[0]:
        if all(label in table for table in tables):
            parts = [table[label] for table in tables]
            keys = [key for key in parts[0].estimates if all(key in p.estimates for p in parts)]
            means = {key: Estimate.of([p.estimates[key].mean for p in parts]).mean for key in keys}
            estimates = {key: Estimate(mean) for key, mean in means.items()}
            lines.append(Line(label, min(part.seeds for part in parts), estimates))
    if not lines:
        raise InputError(f"--average needs a variant that ran on each of: {titles}.")
    caption = f"The mean of the means on: {titles}. Seeds are the fewest on any of them."
    return Table("Average over data sets", caption, lines)


def _line(variant: Variant, joint: Row | None) -> Line:
    measures = [_measures(run, joint) for run in variant.runs]
    estimates = {key: Estimate.of([each[key] for each in measures]) for key in measures[0]}
    return Line(variant.label, len(variant.runs), estimates)


def _measures(run: Record, joint: Row | None) -> dict[str, float | None]:
    measures: dict[str, float | None] = {}
    for start, name in {"": run.readout, **{f"{name}_": name for name in run.readouts}}.items():
        for key, matrix in run.readouts[name].items():
            measures[f"{start}{key}_acc"] = run.acc(key, readout=name)
            measures[f"{start}{key}_bwt"] = bwt(matrix)
    if joint:
        last, classes = run.matrices["class_il"][-1], sum(map(len, run.tasks))
        measures["forgetting_ratio"] = forgetting_ratio(last, joint, classes)
    return measures | {"seconds": run.seconds, "stored_numbers": run.stored_numbers or None}
