"""Write the tables of the README and of docs/results.md from what benchmarks/results holds.

    python -m benchmarks.tables

A table follows a line `<!-- table: NAME -->`. NAME is a function in this module, or a CSV file in
that folder. If there are no results for it yet, the line stays and gets no table.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from statistics import fmean, stdev

import yaml

from benchmarks.pretrained import TASKS
from benchmarks.storing import RESULTS
from rp2f.results.metrics import bwt
from rp2f.results.record import MEASURE_TITLES, MEASURES, Record
from rp2f.storage.results import read_results

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
SCORES = ("Task-IL ACC", "Task-IL BWT", "Class-IL ACC")
FITTED_COLUMNS = ("Epochs a task", "Seeds", *SCORES, "Class-IL BWT", "Class-IL, worst task")
TEXT_COLUMNS = ("Method", "Set", "Read-out", "First contender", "Other contender", "Processor")
RECIPE = {
    "frozen": "Frozen after task 1",
    "lwf": "LwF",
    "rp2f": "RP²F",
    "joint": "Joint training on all images",
}
PRETRAINED = [
    ("SimpleCIL", "simplecil", "native"),
    ("Frozen", "frozen", "fitted"),
    ("RanPAC", "ranpac", "native"),
    ("Adapters on task 1 alone", "ranpac", "fitted"),
    ("CoFiMA", "cofima", "native"),
    ("CoFiMA", "cofima", "fitted"),
    ("RP²F on adapters, the default", "rp2f-adapters", "fitted"),
]
TUNED_ON = ("gtsrb", "grocery", "eurosat", "cifar100")
LIVES = {
    "five-photos": "Five of each class, then three updates",
    "weekly": "One class a week; at once means in nine tasks",
    "camera": "One camera, then another",
}
VIT = [  # with the figures in RanPAC's repository
    ("Class means", "simplecil", "83.4"),
    ("Ridge regression", "ridge", "87.0"),
    ("Ridge regression on 10,000 random features", "expansion", "89.0"),
    ("Our fitted read-out", "frozen", ""),
]
READOUT_CHECKS = {
    "two-classes": "The first 12 of 50 tasks of two classes",
    "twenty-tasks": "20 tasks",
    "stream": "The stream, under SGD",
}
# Task-IL is from the paper, and Class-IL from its authors' logs.
PUBLISHED = ("RP²F, as published", 100, "", "83.06", "+0.56", "42.3", "", "")

Rows = Iterator[Sequence[object]]


def runs_of(study: str) -> dict[str, list[Record]]:
    variants: dict[str, list[Record]] = {}
    for path in sorted((RESULTS / study).glob("*/*/seed*/results.json")):
        record = read_results(path)
        variants.setdefault(record.config["variant"] or record.method, []).append(record)
    return variants


def spread(values: Sequence[float | None], style: str = ".2f") -> str:
    if None in values:
        return ""
    deviation = f" ± {stdev(values):{style.lstrip('+')}}" if values[1:] else ""
    return f"{fmean(values):{style}}{deviation}".replace("-", "\N{MINUS SIGN}")


def scores(runs: Sequence[Record], readout: str, style: str = ".2f") -> list[str]:
    return [
        spread([run.acc("task_il", readout=readout) for run in runs], style),
        spread([bwt(run.readouts[readout]["task_il"]) for run in runs], f"+{style}"),
        spread([run.acc("class_il", readout=readout) for run in runs], style),
    ]


def old_classes(runs: Sequence[Record], readout: str, style: str) -> list[str]:
    matrices = [run.readouts[readout]["class_il"] for run in runs]
    worst = [min(matrix[-1]) for matrix in matrices]
    return [spread([*map(bwt, matrices)], f"+{style}"), spread(worst, ".1f")]


def epochs(run: Record) -> int:
    return run.config["trainer"]["max_epochs"]


def fitted_row(
    title: str, runs: Sequence[Record], readout: str = "fitted", style: str = ".1f"
) -> list[object]:
    """Return a row with the columns of `FITTED_COLUMNS`."""
    cells = [*scores(runs, readout, style), *old_classes(runs, readout, style)]
    return [title, epochs(runs[0]), len(runs), *cells]


def comparison() -> Rows:
    yield ["Method", "Seeds", *(f"{s}, {name}" for name in ("native", "fitted") for s in SCORES)]
    study = yaml.safe_load((ROOT / "configs/studies/comparison-small.yaml").read_bytes())
    found = runs_of("comparison")
    for name in study["variants"]:
        runs = found[name]
        fitted = scores(runs, "fitted") if "fitted" in runs[0].readouts else ["\N{EN DASH}"] * 3
        yield [f"`{name}`", len(runs), *scores(runs, "native"), *fitted]


def recipe() -> Rows:
    yield ["Small network", *FITTED_COLUMNS]
    found = runs_of("recipe")
    yield from (fitted_row(title, found[name]) for name, title in RECIPE.items())


def oracle() -> Rows:
    yield ["RP²F on the small network", *FITTED_COLUMNS]
    plain = [read_results(RESULTS / "readout/ten-tasks/plain/results.json")]
    runs = runs_of("oracle")["rp2f"]
    yield fitted_row("The plain read-out", plain)
    yield fitted_row("The recipe's read-out", runs)
    yield fitted_row("Oracle, which reads the old images", runs, "oracle")


def resnet18() -> Rows:
    yield ["ResNet-18", *FITTED_COLUMNS]
    yield PUBLISHED
    runs = runs_of("resnet18")["rp2f"]
    yield fitted_row("RP²F, ours", runs, style=".2f")


def for_researchers() -> Rows:
    """Yield the README's table: the recipe's rows, the oracle and ResNet-18."""
    yield ["Network", "Method", *FITTED_COLUMNS]
    _, *methods, joint = recipe()
    ceiling = fitted_row("RP²F with the oracle read-out", runs_of("oracle")["rp2f"], "oracle")
    yield from (["Small", *row] for row in (*methods, ceiling, joint))
    yield from (["ResNet-18", *row] for row in islice(resnet18(), 1, None))


def for_engineers() -> Rows:
    """Yield the README's table: the default for users' images, and its closest rivals."""
    yield ["Method", "Seeds", "Traffic signs", "Groceries", "Satellite", "CIFAR-100", "Mean"]
    rows = {(title, readout): cells for title, readout, *cells in pretrained()}
    yield ["RP²F on adapters, the default", *rows["RP²F on adapters, the default", "fitted"]]
    yield ["Frozen backbone", *rows["Frozen", "fitted"]]
    yield ["RanPAC", *rows["RanPAC", "native"]]
    yield ["CoFiMA with our read-out", *rows["CoFiMA", "fitted"]]


def readout_checks() -> Rows:
    """Yield the scores of the same weights under the plain read-out and under the recipe's."""
    yield ["Validation images", "Read-out", *SCORES]
    for (folder, title), form in product(READOUT_CHECKS.items(), ("plain", "recipe")):
        run = read_results(RESULTS / "readout" / folder / form / "results.json")
        cells = scores([run], "fitted", ".1f")
        yield [title, form, *(cells if run.scenario == "classes" else ["", "", cells[-1]])]


def native(study: str) -> Rows:
    yield ["Variant", "Seeds", *SCORES, "Class-IL BWT", "Stored numbers"]
    for name, runs in runs_of(study).items():
        change = spread([bwt(run.matrices["class_il"]) for run in runs], "+.2f")
        size = f"{runs[0].stored_numbers / 1e6:.2f} M"
        yield [name, len(runs), *scores(runs, "native"), change, size]


def forms(study: str) -> Rows:
    """Yield the two forms of RP2F, each under its own read-out, as far as they have run."""
    yield ["Method", "Read-out", "Epochs", *SCORES, "Minutes"]
    found = runs_of(study)
    for name, readout in (("rp2f-paper", "native"), ("rp2f", "fitted")):
        if runs := found.get(name):
            minutes = f"{runs[0].seconds / 60:.0f}"
            yield [f"`{name}`", readout, epochs(runs[0]), *scores(runs, readout), minutes]


def gpu_speed() -> Rows:
    """Yield the speed comparisons of `make gpu-check`, once it has run."""
    if (RESULTS / "gpu-speed.csv").exists():
        yield from rows_of("gpu-speed.csv")


def scenario(study: str) -> Rows:
    """Yield the Class-IL measures, with a row for each variant and read-out."""
    order = yaml.safe_load((ROOT / f"configs/studies/{study}.yaml").read_bytes())["variants"]
    variants = runs_of(study)
    shown = MEASURES[next(iter(variants.values()))[0].scenario]
    yield [
        "Method",
        "Read-out",
        "Runs",
        *(MEASURE_TITLES[m][0].upper() + MEASURE_TITLES[m][1:] for m in shown),
    ]
    for readout, name in product(("native", "fitted"), order):
        own = (run for run in variants.get(name, []) if readout in run.readouts)
        if runs := [run.measures("class_il", readout) for run in own]:
            yield [name, readout, len(runs), *(spread([run[m] for run in runs]) for m in shown)]


def pretrained(sets: Sequence[str] = TUNED_ON) -> Rows:
    """Yield Class-IL ACC on each set, and the mean if the variant has run on all of them."""
    yield ["Method", "Read-out", "Seeds", *(f"`{name}`" for name in sets), "Mean"]
    for title, variant, readout in PRETRAINED:
        files = (RESULTS.glob(f"pretrained/{name}/{variant}/*/results.json") for name in sets)
        found = [[read_results(f).acc("class_il", readout=readout) for f in own] for own in files]
        mean = f"{fmean(map(fmean, found)):.1f}" if all(found) else ""
        cells = (spread(own, ".1f") if own else "not run" for own in found)
        if any(found):
            yield [title, readout, max(map(len, found)), *cells, mean]


def other_sets() -> Rows:
    return pretrained([name for name in TASKS if name not in TUNED_ON])


def growth() -> Rows:
    """Yield the accuracy of grown models beside that of models that got their photos at once."""
    yield ["How the photos arrive", "Set", "Seeds", "Grown", "All at once", "Frozen backbone"]
    _, *rows = rows_of("own-photos/growth.csv")
    for life, title in LIVES.items():
        for name in dict.fromkeys(row[1] for row in rows if row[0] == life):
            own = [[*map(float, row[3:6])] for row in rows if row[:2] == [life, name]]
            grown, at_once, frozen = zip(*own, strict=True)
            cells = (spread(each, ".1f") for each in (grown, at_once, frozen[:1]))
            yield [title, f"`{name}`", len(own), *cells]


def vit() -> Rows:
    yield ["Head", "Published", "Ours"]
    for title, variant, published in VIT:
        file = RESULTS / "vit" / variant / "seed0" / "results.json"
        ours = f"{read_results(file).acc('class_il'):.1f}" if file.exists() else "not run"
        yield [title, published, ours]


def rows_of(name: str) -> Iterable[Sequence[object]]:
    if name.endswith(".csv"):
        return csv.reader((RESULTS / name).read_text(encoding="utf-8").splitlines())
    function, *arguments = name.split()
    functions = (
        comparison,
        for_researchers,
        for_engineers,
        recipe,
        oracle,
        readout_checks,
        native,
        forms,
        resnet18,
        scenario,
        gpu_speed,
        pretrained,
        other_sets,
        growth,
        vit,
    )
    return {each.__name__: each for each in functions}[function](*arguments)


def with_tables(page: str) -> str:
    def table(marker: re.Match[str]) -> str:
        heading, *rows = [*rows_of(marker[1])] or [[]]
        if not rows:
            return f"<!-- table: {marker[1]} -->\n"
        rule = ["---", *("---" if title in TEXT_COLUMNS else "--:" for title in heading[1:])]
        lines = (f"| {' | '.join(map(str, row))} |\n" for row in (heading, rule, *rows))
        return f"<!-- table: {marker[1]} -->\n\n{''.join(lines)}"

    return re.sub(r"<!-- table: (.+) -->\n(?:\n(?:\|.*\n)+)?", table, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
