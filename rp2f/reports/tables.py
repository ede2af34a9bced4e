"""Means and sample standard deviations over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from rp2f.config.options import ORACLE
from rp2f.config.settings import result_settings
from rp2f.errors import InputError
from rp2f.reports.grouping import Protocol, Variant
from rp2f.results.metrics import forgetting_ratio
from rp2f.results.record import MEASURES, SETTINGS, Record

READOUTS = ("native", "fitted")  # these have the first columns
# The columns that each scenario shows, of each read-out.
ACCURACIES = {name: [f"class_il_{score}" for score in MEASURES[name]] for name in MEASURES}
ACCURACIES["classes"][:0] = ["task_il_acc", "task_il_bwt"]
_OTHERS = ("forgetting_ratio", "seconds", "stored_numbers")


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
    readouts: tuple[str, ...]
    is_bound: bool = False  # joint training's, which does not compete


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    lines: list[Line]
    scenario: str

    @property
    def readouts(self) -> list[str]:
        scored = {name for line in self.lines for name in line.readouts}
        return [name for name in READOUTS if name in scored] + sorted(scored - {*READOUTS})

    @property
    def columns(self) -> list[str]:
        """Once a run has scored several read-outs, or a user's own, each has its own."""
        own = ACCURACIES[self.scenario]
        of_readouts = [f"{name}_{key}" for name in self.readouts for key in own]
        both = any(line.readouts[1:] or line.readouts[0] not in READOUTS for line in self.lines)
        others = [key for key in _OTHERS if any(key in line.estimates for line in self.lines)]
        return [*(of_readouts if both else own), *others]


def protocol_table(protocol: Protocol) -> Table:
    caption = "Mean ± sample standard deviation over seeds; ACC and BWT in percent."
    if any(run.scored[-1] is None for variant in protocol.variants for run in variant.runs):
        caption += " In runs that counted no images, Class-IL ACC is a mean over tasks."
    runs = {variant.label: variant.runs[0] for variant in protocol.variants}
    fitted = [label for label, run in runs.items() if run.readout == "fitted"]
    scored = {tuple(run.readouts) for run in runs.values()}
    if scored == {("native",), ("fitted",)}:
        caption += f" Only {', '.join(fitted)}: the fitted read-out, in place of the native one."
    if any(ORACLE in readouts for readouts in scored):
        caption += " The oracle reads the old tasks' images again: it is a ceiling, and no method."
    if len(orders := {variant.orders for variant in protocol.variants}) > 1:
        caption += " The rows did not all run in the same orders."
    elif len(orders.pop()) > 1:
        caption += " The repeats differ in their order too."
    if protocol.joint:
        caption += " The forgetting ratio is 0 at joint training's Class-IL accuracy, -1 at chance."
    elif any(variant.is_joint for variant in protocol.variants):
        caption += " There is no forgetting ratio, as joint training ran with several settings."
    lines = [_line(each, protocol) for each in protocol.variants]
    return Table(protocol.title, caption, lines, protocol.scenario)


def average_table(protocols: Sequence[Protocol]) -> Table:
    """Each variant's means, averaged over the data sets."""
    datasets = {
        result_settings(p.variants[0].runs[0].config).get("data.dataset") for p in protocols
    }
    titles = "; ".join(protocol.title for protocol in protocols)
    if not 2 <= len(protocols) == len(datasets) or len({p.scenario for p in protocols}) > 1:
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
            lines.append(
                Line(
                    label,
                    min(part.seeds for part in parts),
                    estimates,
                    parts[0].readouts,
                    parts[0].is_bound,
                )
            )
    if not lines:
        raise InputError(f"--average needs a variant that ran on each of: {titles}.")
    caption = f"The mean of the means on: {titles}. Seeds are the fewest on any of them."
    return Table("Average over data sets", caption, lines, protocols[0].scenario)


def _line(variant: Variant, protocol: Protocol) -> Line:
    measures = [_measures(run, protocol) for run in variant.runs]
    estimates = {key: Estimate.of([each[key] for each in measures]) for key in measures[0]}
    return Line(
        variant.label, len(variant.runs), estimates, (*variant.runs[0].readouts,), variant.is_joint
    )


def _measures(run: Record, protocol: Protocol) -> dict[str, float | None]:
    measures: dict[str, float | None] = {}
    for start, name in {"": run.readout, **{f"{name}_": name for name in run.readouts}}.items():
        for key in SETTINGS:
            measures |= {f"{start}{key}_{k}": v for k, v in run.measures(key, name).items()}
    if protocol.joint:
        last, joint = run.matrices["class_il"][-1], protocol.joint_matrix(run)
        ratio = forgetting_ratio(last, joint[-1], run.classes) if joint else None
        measures["forgetting_ratio"] = ratio
    return measures | {"seconds": run.seconds, "stored_numbers": run.stored_numbers or None}
