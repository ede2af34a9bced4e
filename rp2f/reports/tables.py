"""A report's tables: means and sample standard deviations over seeds."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from statistics import stdev
from typing import Any, NamedTuple

from rp2f.config.options import ORACLE
from rp2f.errors import InputError
from rp2f.reports.grouping import Protocol, Variant, class_order
from rp2f.results.metrics import forgetting_ratio, mean
from rp2f.results.record import EVALUATIONS, MEASURE_TITLES, MEASURES, TOP5, Record

NOT_SCORED, UNDEFINED = "-", "n/a"
_USUAL_READOUTS = ("native", "fitted")
Measures = dict[str, Any]  # numbers, or None if undefined, by the column's key


class Line(NamedTuple):
    label: str
    seeds: int
    means: Measures
    deviations: Measures
    readouts: list[str]
    is_joint: bool  # joint training is an upper bound, and does not compete for the best value


class Column(NamedTuple):
    key: str
    heading: str
    decimals: int = 2
    signed: bool = False
    unit: float = 1
    best: Callable[[Iterable[float]], float] = max

    def cell(self, line: Line) -> str:
        if (value := line.means.get(self.key)) is None:
            return UNDEFINED if self.key in line.means else NOT_SCORED
        text = f"{value / self.unit:{'+' if self.signed else ''}z.{self.decimals}f}"
        if self.key not in line.deviations or self.unit > 1:  # a size does not vary with the seed
            return text
        return f"{text} ± {line.deviations[self.key]:.{self.decimals}f}"


_OTHER_COLUMNS = [
    Column("forgetting_ratio", "Forgetting ratio", decimals=3, signed=True),
    Column("seconds", "Time (s)", decimals=0, best=min),
    Column("stored_numbers", "Stored (M)", unit=1e6, best=min),
]


class Table(NamedTuple):
    title: str
    caption: str
    lines: list[Line]
    scenario: str

    @property
    def readouts(self) -> list[str]:
        scored = {name for line in self.lines for name in line.readouts}
        usual = [name for name in _USUAL_READOUTS if name in scored]
        return usual + sorted(scored - {*usual})

    @property
    def columns(self) -> list[Column]:
        """The columns. Each read-out has its own if a run scored several, or a user's class."""
        measures = [("class_il", measure) for measure in MEASURES[self.scenario]]
        if self.scenario == "classes":
            measures = [("task_il", "acc"), ("task_il", "bwt"), *measures]
        shared = all(line.readouts in (["native"], ["fitted"]) for line in self.lines)
        others = [c for c in _OTHER_COLUMNS if any(c.key in line.means for line in self.lines)]
        return _accuracy_columns([""] if shared else self.readouts, measures) + others

    @property
    def headings(self) -> list[str]:
        implied = "" if self.scenario == "classes" else "Class-IL "  # the others have no Task-IL
        return ["Method", "Seeds", *(each.heading.removeprefix(implied) for each in self.columns)]

    @property
    def rows(self) -> list[list[str]]:
        columns = self.columns
        return [[row.label, str(row.seeds), *(c.cell(row) for c in columns)] for row in self.lines]


def all_columns(tables: Sequence[Table]) -> list[Column]:
    """Return the CSV file's columns: a fixed list, then those of any further read-outs."""
    main = [*product(EVALUATIONS, ("acc", "bwt"))]
    extra = [
        *product(EVALUATIONS, ("average", "forgetting")),
        ("class_il", TOP5),
        ("class_il", "auc"),
    ]
    further = (name for table in tables for name in table.readouts if name not in _USUAL_READOUTS)
    return [
        *_accuracy_columns([""], main),
        *_OTHER_COLUMNS,
        *_accuracy_columns(_USUAL_READOUTS, main),
        *_accuracy_columns(["", *_USUAL_READOUTS], extra),
        *_accuracy_columns(dict.fromkeys(further), main + extra),
    ]


def _accuracy_columns(readouts: Iterable[str], measures: list[tuple[str, str]]) -> list[Column]:
    """Return a column for each read-out and (setting, measure). "" is each run's own read-out."""
    columns = []
    for readout, (setting, measure) in product(readouts, measures):
        key, heading = f"{setting}_{measure}", f"{EVALUATIONS[setting]} {MEASURE_TITLES[measure]}"
        if readout:
            key = f"{readout}_{key}"
            heading += ", oracle (old images)" if readout == ORACLE else f", {readout}"
        best = min if measure == "forgetting" else max
        columns.append(Column(key, heading, signed=measure == "bwt", best=best))
    return columns


def protocol_table(protocol: Protocol) -> Table:
    lines = [_line(variant, protocol) for variant in protocol.variants]
    caption = "Mean ± sample standard deviation over seeds; ACC and BWT in percent."
    if any(run.scored[-1] is None for variant in protocol.variants for run in variant.runs):
        caption += " In runs that counted no images, Class-IL ACC is a mean over tasks."
    if {tuple(line.readouts) for line in lines} == {("native",), ("fitted",)}:
        fitted = ", ".join(line.label for line in lines if line.readouts == ["fitted"])
        caption += f" Only {fitted}: the fitted read-out, in place of the native one."
    if any(ORACLE in line.readouts for line in lines):
        caption += " The oracle reads the old tasks' images again: it is a ceiling, and no method."
    if len(orders := {frozenset(map(class_order, each.runs)) for each in protocol.variants}) > 1:
        caption += " The rows did not all run in the same orders."
    elif len(orders.pop()) > 1:
        caption += " The repeats differ in their order too."
    if protocol.joint_runs:
        caption += " The forgetting ratio is 0 at joint training's Class-IL accuracy, -1 at chance."
    elif any(line.is_joint for line in lines):
        caption += " There is no forgetting ratio, as joint training ran with several settings."
    return Table(protocol.title, caption, lines, protocol.scenario)


def average_table(protocols: Sequence[Protocol]) -> Table:
    """Average each variant's means over the data sets."""
    datasets = {p.variants[0].runs[0].config.get("data", {}).get("dataset") for p in protocols}
    titles = "; ".join(protocol.title for protocol in protocols)
    if not 2 <= len(protocols) == len(datasets) or len({p.scenario for p in protocols}) > 1:
        raise InputError(
            f"--average needs two or more data sets with one protocol each, not: {titles}."
        )
    tables = [{line.label: line for line in protocol_table(p).lines} for p in protocols]
    lines = []
    for label, line in tables[0].items():
        if all(label in table for table in tables):
            seeds = min(table[label].seeds for table in tables)
            means = _means([table[label].means for table in tables])
            lines.append(line._replace(seeds=seeds, means=means, deviations={}))
    if not lines:
        raise InputError(f"--average needs a variant that ran on each of: {titles}.")
    caption = f"The mean of the means on: {titles}. Seeds are the fewest on any of them."
    return Table("Average over data sets", caption, lines, protocols[0].scenario)


def _line(variant: Variant, protocol: Protocol) -> Line:
    runs = [_measures(run, protocol) for run in variant.runs]
    means = _means(runs)
    varying = [key for key in means if means[key] is not None and len(runs) > 1]
    deviations = {key: stdev(run[key] for run in runs) for key in varying}
    readouts = [*variant.runs[0].readouts]
    return Line(variant.label, len(runs), means, deviations, readouts, variant.is_joint)


def _means(samples: Sequence[Measures]) -> Measures:
    shared = [key for key in samples[0] if all(key in sample for sample in samples)]
    return {key: mean([sample[key] for sample in samples]) for key in shared}


def _measures(run: Record, protocol: Protocol) -> Measures:
    measures: Measures = {"seconds": run.seconds, "stored_numbers": run.stored_numbers or None}
    for readout, setting in product(["", *run.readouts], EVALUATIONS):
        prefix = f"{readout}_{setting}" if readout else setting
        measures |= {f"{prefix}_{k}": value for k, value in run.measures(setting, readout).items()}
    if protocol.joint_runs:
        last, joint = run.matrices["class_il"][-1], protocol.joint_matrix(run)
        ratio = forgetting_ratio(last, joint[-1], run.classes) if joint else None
        measures["forgetting_ratio"] = ratio
    return measures
