"""Write the tables of the README and of docs/results.md from what benchmarks/results holds.

    python -m benchmarks.tables

A table follows a line `<!-- table: NAME -->`. NAME is a function here, or a CSV file there.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import yaml

from benchmarks.pretrained import TASKS
from benchmarks.storing import RESULTS
from rp2f.results.metrics import bwt
from rp2f.results.record import MEASURES, TITLES, Record
from rp2f.storage.results import read_results

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md")
SCORES = ("Task-IL ACC", "Task-IL BWT", "Class-IL ACC")
OLD_CLASSES = ("Class-IL BWT", "Class-IL, worst task")
HEADLINE = {
    "finetune": "Fine-tuning",
    "frozen": "Frozen after task 1",
    "lwf": "LwF",
    "derpp": "DER++, which keeps 500 old images",
    "pass": "PASS, which trains on four rotations",
    "praka": "PRAKA, which does too",
    "eft": "EFT, which adds parameters for each task",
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
VIT = [  # with the figures in RanPAC's repository
    ("Class means", "simplecil", "83.4"),
    ("Ridge regression", "ridge", "87.0"),
    ("The same, on 10,000 random features", "expansion", "89.0"),
    ("Our fitted read-out", "frozen", ""),
]
READOUT_CHECKS = {
    "two-classes": "The first 12 of 50 tasks of two classes",
    "twenty-tasks": "20 tasks",
    "stream": "The stream, under SGD",
}
# Task-IL is from the paper, and Class-IL from its authors' logs.
PUBLISHED = ("RP²F, as published", 100, "83.06", "+0.56", "42.3", "", "")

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


def compared(style: str) -> dict[str, list[object]]:
    """Each method's seeds and scores."""
    study = yaml.safe_load((ROOT / "configs/studies/comparison-small.yaml").read_bytes())
    found = runs_of("comparison")
    rows: dict[str, list[object]] = {}
    for name in study["variants"]:
        runs, refused = found[name], ["\N{EN DASH}"] * 3
        fitted = scores(runs, "fitted", style) if "fitted" in runs[0].readouts else refused
        rows[name] = [len(runs), *scores(runs, "native", style), *fitted]
    return rows


def comparison() -> Rows:
    yield ["Method", "Seeds", *(f"{s}, {name}" for name in ("native", "fitted") for s in SCORES)]
    yield from ([f"`{name}`", *row] for name, row in compared(".2f").items())


def headline() -> Rows:
    settings = [f"{s}, {name}" for name in ("native", "fitted") for s in ("Task-IL", "Class-IL")]
    yield ["`cifar100-small`", "Seeds", *settings]
    rows = compared(".1f")
    yield from ([title, *(rows[n][i] for i in (0, 1, 3, 4, 6))] for n, title in HEADLINE.items())


def recipe() -> Rows:
    yield ["`cifar100-small`, 20 epochs, `--recipe muon`", "Seeds", *SCORES, *OLD_CLASSES]
    found = runs_of("recipe")
    for name in filter(found.__contains__, HEADLINE):
        own = (found[name], "fitted", ".1f")
        yield [HEADLINE[name], len(found[name]), *scores(*own), *old_classes(*own)]


def oracle() -> Rows:
    yield ["RP²F on that small network", "Seeds", *SCORES, *OLD_CLASSES]
    plain = [read_results(RESULTS / "readout/ten-tasks/plain/results.json")]
    runs = runs_of("oracle")["rp2f"]
    for title, own, name in (
        ("The plain read-out", plain, "fitted"),
        ("The recipe's read-out", runs, "fitted"),
        ("Oracle, which reads the old images", runs, "oracle"),
    ):
        yield [title, len(own), *scores(own, name, ".1f"), *old_classes(own, name, ".1f")]


def readout_checks() -> Rows:
    """The same weights under the plain read-out and under the recipe's."""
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
    """The two forms of RP2F, each under its own read-out."""
    yield ["Method", "Read-out", "Epochs", *SCORES, "Minutes"]
    found = runs_of(study)
    for name, readout in (("rp2f-paper", "native"), ("rp2f", "fitted")):
        if runs := found.get(name):
            minutes = f"{runs[0].seconds / 60:.0f}"
            yield [f"`{name}`", readout, epochs(runs[0]), *scores(runs, readout), minutes]
        else:
            yield [f"`{name}`", readout, *["not run"] * 5]


def resnet18() -> Rows:
    yield ["CIFAR-100, 10 tasks, ResNet-18", "Epochs a task", *SCORES, *OLD_CLASSES]
    yield PUBLISHED
    runs = runs_of("resnet18")["rp2f"]
    yield [
        "RP²F, ours, with the plain read-out",
        epochs(runs[0]),
        *scores(runs, "fitted"),
        *old_classes(runs, "fitted", ".2f"),
    ]


def scenario(study: str) -> Rows:
    """The choice among all classes, in a row for each read-out that a variant was scored under."""
    order = yaml.safe_load((ROOT / f"configs/studies/{study}.yaml").read_bytes())["variants"]
    variants = runs_of(study)
    shown = MEASURES[next(iter(variants.values()))[0].scenario]
    yield ["Method", "Read-out", "Runs", *(TITLES[m][0].upper() + TITLES[m][1:] for m in shown)]
    for readout, name in product(("native", "fitted"), order):
        own = (run for run in variants.get(name, []) if readout in run.readouts)
        if runs := [run.measures("class_il", readout) for run in own]:
            yield [name, readout, len(runs), *(spread([run[m] for run in runs]) for m in shown)]


def domain_matrix() -> Rows:
    """Of RP2F's first order."""
    run = runs_of("domains")["rp2f"][0]
    yield ["After", *run.domains]
    for name, row in zip(run.domains, run.matrices["class_il"], strict=True):
        yield [name, *(f"{cell:.1f}" for cell in row), *[""] * (len(run.domains) - len(row))]


def pretrained() -> Rows:
    """Class-IL. A variant's mean is over the sets, if it has run on all of them."""
    yield ["Method", "Read-out", "Seeds", *(f"`{name}`" for name in TASKS), "Mean"]
    for title, variant, readout in PRETRAINED:
        files = (RESULTS.glob(f"pretrained/{name}/{variant}/*/results.json") for name in TASKS)
        sets = [[read_results(f).acc("class_il", readout=readout) for f in own] for own in files]
        mean = f"{fmean(map(fmean, sets)):.1f}" if all(sets) else ""
        cells = (spread(own, ".1f") if own else "not run" for own in sets)
        yield [title, readout, max(map(len, sets)), *cells, mean]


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
        headline,
        recipe,
        oracle,
        readout_checks,
        native,
        forms,
        resnet18,
        scenario,
        domain_matrix,
        pretrained,
        vit,
    )
    return {each.__name__: each for each in functions}[function](*arguments)


def with_tables(page: str) -> str:
    def table(marker: re.Match[str]) -> str:
        heading, *rows = rows_of(marker[1])
        rule = ["---", *["--:"] * len(heading[1:])]
        lines = (f"| {' | '.join(map(str, row))} |\n" for row in (heading, rule, *rows))
        return f"<!-- table: {marker[1]} -->\n\n{''.join(lines)}"

    return re.sub(r"<!-- table: (.+) -->\n(?:\n(?:\|.*\n)+)?", table, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
