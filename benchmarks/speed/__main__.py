"""Time rp2f against its yardsticks, side by side, and print the ratios.

    python -m benchmarks.speed [COMPARISON ...] [--rounds N] [--share S] [--root DIR]

Every contender is a process of its own, and they take turns. Round r has seed r. The clock starts
once the images are read. The threads are torch's default, or OMP_NUM_THREADS.
"""

import argparse
import csv
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median

import torch

from benchmarks.speed.trial import Trial
from rp2f.methods.parts.importance import Importance

Answer = dict[str, float]
HEADING = [
    "Comparison",
    "First contender",
    "Other contender",
    "Its time, as a multiple",
    "Processor",
]


@dataclass(frozen=True)
class Comparison:
    """Each ratio is one contender's `measure` over another's."""

    title: str
    measure: str
    contenders: dict[str, tuple[Trial, list[str]]]
    ratios: list[tuple[str, str]]


def comparisons(small: Trial, options: list[str]) -> dict[str, Comparison]:
    def rp2f(config: str, importance_batch: int) -> list[str]:
        batch = f"--method.importance.batch_size={small.part(importance_batch)}"
        return ["ours", f"--config={config}.yaml", batch, *options]

    def forms(trial: Trial) -> dict[str, tuple[Trial, list[str]]]:
        return {"plain": (trial, ["plain"]), "paper": (trial, paper), "default": (trial, default)}

    default, paper = rp2f("rp2f", Importance.batch_size), rp2f("rp2f-paper", 1024)
    finetune = ["ours", "--config=finetune.yaml", *options]
    two, over_default = replace(small, learnt=2), [("paper", "default"), ("plain", "default")]
    return {
        "epoch": Comparison(
            "The second epoch of task 2 on ResNet-18, without the task's end",
            "last_epoch",
            forms(replace(two, protocol="cifar100", epochs=2)),
            over_default,
        ),
        "accuracy": Comparison(
            "The same three on two tasks of the small protocol",
            "training",
            forms(two),
            over_default,
        ),
        "reach": Comparison(
            "The whole small protocol: 20 epochs of the authors' form, and 2 of the default",
            "whole",
            {
                "paper": (replace(small, epochs=20), paper),
                "default": (replace(small, epochs=2), default),
            },
            [("paper", "default")],
        ),
        "run": Comparison(
            "The whole small protocol",
            "whole",
            {"default": (small, default), "finetune": (small, finetune)},
            [("default", "finetune")],
        ),
        "loop": Comparison(
            "Fine-tuning on two tasks of the small protocol, without scoring",
            "training",
            {"finetune": (two, finetune), "bare": (two, ["bare"]), "avalanche": (two, ["peer"])},
            [("bare", "finetune"), ("avalanche", "finetune")],
        ),
        "tasks": Comparison(
            "The default on the small protocol's images, without scoring and alignment",
            "training",
            {f"{n} tasks": (replace(small, tasks=n, learnt=n), default) for n in (5, 50)},
            [("50 tasks", "5 tasks")],
        ),
    }


def run(trial: Trial, command: list[str]) -> Answer:
    module, *options = command
    output = subprocess.check_output(
        [sys.executable, "-m", f"benchmarks.speed.{module}", trial.argument(), *options], text=True
    )
    return json.loads(output.splitlines()[-1])


def compare(comparison: Comparison, rounds: int) -> list[list[str]]:
    """Print the measurements, and give the ratios."""
    answers: dict[str, list[Answer]] = {name: [] for name in comparison.contenders}
    for seed in range(rounds):
        for name, (trial, command) in comparison.contenders.items():
            answers[name].append(run(replace(trial, seed=seed), command))

    def cell(name: str, key: str, pool: Callable[[list[float]], float] = median) -> str:
        own = [answer[key] for answer in answers[name] if key in answer]
        return f"{pool(own):.1f}" if own else ""

    print(f"\n{comparison.title}\n")
    print("| Contender | Seconds | Scoring | Alignment | Peak GiB | Task-IL ACC |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in answers:
        times = [cell(name, key) for key in (comparison.measure, "scoring", "alignment")]
        print(
            "|", " | ".join([name, *times, cell(name, "gib", max), cell(name, "acc", fmean)]), "|"
        )
    rows = []
    for above, below in comparison.ratios:
        pairs = zip(answers[above], answers[below], strict=True)
        each = [a[comparison.measure] / b[comparison.measure] for a, b in pairs]
        spread = f"from {min(each):.2f} to {max(each):.2f}"
        print(f"\n{above} / {below}: {median(each):.2f}, {spread}.", flush=True)
        rows.append([below, above, f"{median(each):.2f}"])
    return rows


def hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    lines = Path("/proc/cpuinfo").read_text("utf-8").splitlines() if sys.platform == "linux" else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({torch.backends.cpu.get_cpu_capability()})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="COMPARISON", help="all, if none is named")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share", type=float, default=1.0, help="of each epoch's work")
    parser.add_argument("--root", default="data", help="where CIFAR-100 is, or is downloaded to")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--ours", default="", help="more options for rp2f fit, as one string")
    parser.add_argument("--csv", type=Path, help="a table to which the ratios are added")
    args = parser.parse_args()
    small = Trial("cifar100-small", 10, 10, 5, args.share, args.root, args.device, 0)
    known = comparisons(small, shlex.split(args.ours))
    if not set(args.names) <= set(known):
        parser.error(f"the comparisons are {', '.join(known)}")
    if args.rounds < 1 or not 0.04 <= args.share <= 1:
        parser.error("--rounds must be at least 1, and --share between 0.04 and 1")

    # The command sets this for itself, but torch reads it once: every contender must start with it.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    print(f"{hardware(args.device)}; threads: {torch.get_num_threads()}; torch {torch.__version__}")
    print(f"Rounds: {args.rounds}, of which the median is shown; share of the work: {args.share}")
    if args.ours:
        print(f"Only rp2f has these options: {args.ours}")
    for name in args.names or known:
        rows = [[name, *row, hardware(args.device)] for row in compare(known[name], args.rounds)]
        if args.csv:
            with args.csv.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(
                    rows if file.tell() else [HEADING, *rows]
                )


if __name__ == "__main__":
    main()
