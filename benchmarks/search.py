"""The same small search for every comparison method, on the small protocol's validation images.

    python benchmarks/search.py METHOD [options of rp2f fit]

Each method's settings, its published one first, run on the first three tasks. Those that
benchmarks/results/search.csv lacks are added to it, with their native Task-IL ACC without and with
`readout.task_statistics`. That option changes no training, so one run gives both. A setting that
diverges has neither.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

import torch

from rp2f.data.module import Process, TaskData
from rp2f.formats.results import read_results
from rp2f.model.model import Model
from rp2f.options.data import DataOptions
from rp2f.results.record import Record
from rp2f.training.folder import Saved
from rp2f.training.scoring import AccuracyMatrices, Scoring
from rp2f.training.trainers import trainer_on_first

TASKS = 3
TABLE = Path(__file__).with_name("results") / "search.csv"
WITHOUT_TASK_STATISTICS = ("gpm", "owm", "eft", "fas", "mind", "dcpoc")
SETTINGS = {
    "si": [f"method.weight={weight}" for weight in (0.5, 5, 50)],
    "oewc": [
        "method.weight=10 method.implicit=false",
        *(f"method.weight={weight} method.implicit=true" for weight in (10, 100)),
    ],
    "lwf": [f"method.weight={weight}" for weight in (1, 3, 10)],
    "lwm": [
        f"method.weight={weight} method.attention_weight={attention}"
        for weight, attention in ((1, 1), (3, 1), (3, 0.2))
    ],
    "der": [f"method.logit_weight={weight}" for weight in (0.3, 0.1, 1)],
    "derpp": [f"method.logit_weight={weight}" for weight in (0.3, 0.1, 1)],
    "clser": [
        f"method.weight={weight} method.decay={decay}"
        for weight, decay in ((0.15, 0.999), (0.15, 0.95), (0.5, 0.95))
    ],
    "gem": [f"method.margin={margin}" for margin in (0.5, 0.1, 1, 3)],
    "gpm": [f"method.threshold={threshold}" for threshold in (0.965, 0.99, 0.997, 0.999)],
    "adam-nscl": [
        f"method.first_lr={first} method.lr={later} method.classifier_lr={head}"
        for first, later, head in (
            (1e-4, 5e-5, 1e-3),
            (1e-3, 5e-4, 3e-3),
            (1e-3, 3e-3, 1e-2),
            (3e-3, 1e-2, 3e-2),
        )
    ],
    "owm": [f"method.alpha={alpha}" for alpha in (1, 100, 10_000, 1_000_000, 100_000_000)],
    "eft": [f"optimizer.lr={rate}" for rate in (0.05, 0.1, 0.2)],
    "fas": [f"optimizer.lr={rate}" for rate in (0.05, 0.1, 0.2, 0.4, 0.8)],
    "mind": [
        f"method.lr={student} method.teacher_lr={teacher}"
        for student, teacher in ((0.035, 0.005), (0.01, 0.005), (0.003, 0.002))
    ],
    "dcpoc": [f"method.lr={rate}" for rate in (1e-4, 1e-3, 3e-3)],
    "pass": [
        f"method.distillation_weight={drift} method.prototype_weight={prototypes}"
        for drift, prototypes in ((10, 10), (1, 1), (0.2, 1), (0.05, 1))
    ],
    "praka": [
        f"method.distillation_weight={drift} method.prototype_weight={prototypes}"
        for drift, prototypes in ((15, 15), (1, 1), (0.2, 1), (0.05, 1))
    ],
    "abd": [f"method.weight={weight}" for weight in (0.1, 0.5, 2)],
}


def fit(method: str, setting: str, options: list[str]) -> Path | None:
    """The run's folder, or None if it diverged."""
    folder = Path("runs", "search", method, setting.replace(" ", ","))
    flags = [f"--{flag}" for flag in setting.split()]
    if method not in WITHOUT_TASK_STATISTICS:
        flags.append("--readout.task_statistics=true")
    run = subprocess.run(
        [
            *(sys.executable, "-m", "rp2f", "fit"),
            *("--config", "cifar100-small.yaml", "--config", f"{method}.yaml", *flags, *options),
            *("--data.validation=0.1", f"--stop_after_task={TASKS}", f"--run_dir={folder}"),
        ],
        stdout=sys.stderr,
        stderr=subprocess.PIPE,
        text=True,
        check=False,
    )
    sys.stderr.write(run.stderr)
    if "Training diverged" in run.stderr:
        return None
    run.check_returncode()
    return folder


def without_task_statistics(folder: Path) -> float | None:
    saved = Saved.read(folder / "checkpoints" / "last.ckpt")
    model, data = Model.open(saved.checkpoint), TaskData(DataOptions(**saved.settings["data"]))
    data.read_for_training()
    model.readouts["native"].task_statistics.write({})
    record = Record.blank("", 0, model.tasks, "validation", model.readouts)
    trainer = trainer_on_first("cpu", 1, AccuracyMatrices(record))
    Scoring(model, data, Process(torch.device("cpu"))).run(trainer)
    return record.acc("task_il")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("method", choices=SETTINGS)
    args, options = parser.parse_known_args()
    for setting in SETTINGS[args.method]:
        if f"\n{args.method},{setting}," in TABLE.read_text(encoding="utf-8"):
            continue
        scores = [None, None]
        if folder := fit(args.method, setting, options):
            scores[0] = read_results(folder / "results.json").acc("task_il")
            if args.method not in WITHOUT_TASK_STATISTICS:
                scores = [without_task_statistics(folder), scores[0]]
        with TABLE.open("a", encoding="utf-8") as file:
            cells = [args.method, setting, *(s if s is None else f"{s:.2f}" for s in scores)]
            csv.writer(file, lineterminator="\n").writerow(cells)


if __name__ == "__main__":
    main()
