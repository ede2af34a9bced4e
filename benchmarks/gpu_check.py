"""Run the CUDA tests, the speed table and the paper's CIFAR-100 protocol, and store the results.

    python -m benchmarks.gpu_check [--root DIR] [--minutes M]

The same command goes on where it stopped. Delete runs/gpu-check to start afresh.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from benchmarks.storing import RESULTS, store
from rp2f.storage.config_files import shipped

FOLDER = Path("runs", "gpu-check")
CUDA_TEST = (
    "tests/training/test_precision.py::test_cuda_learns_resumes_and_its_checkpoint_opens_on_the_cpu"
)
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")
COMPARISONS = ("epoch", "accuracy", "reach", "run", "loop", "tasks")
FORMS = ("rp2f", "rp2f-paper")


class Step(NamedTuple):
    name: str
    module: list[str]  # with its arguments
    then: Callable[[], None] = lambda: None


def steps(root: str) -> Iterator[Step]:
    """Yield the steps. Only a fit can resume, so the others are kept short."""
    for method in (path.stem for path in shipped("methods").values()):
        tests = (f"{CUDA_TEST}[{method}-{precision}]" for precision in PRECISIONS)
        yield Step(f"test-{method}", ["pytest", "--quiet", *tests])
    yield Step("test-compilation", ["pytest", "--quiet", "tests/training/test_compilation.py"])
    for name in COMPARISONS:
        options = ["--rounds=1", f"--root={root}", f"--csv={RESULTS / 'gpu-speed.csv'}"]
        yield Step(f"speed-{name}", ["benchmarks.speed", name, *options])
    for form in FORMS:
        fit = ["rp2f", "fit", "--config=cifar100.yaml", f"--config={form}.yaml"]
        fit += [f"--variant={form}", f"--data.root={root}", f"--run_dir={FOLDER / form}"]
        place = Path("paper", "cifar100", form, "seed0")
        yield Step(form, [*fit, "--trainer.accelerator=cuda"], partial(store, FOLDER / form, place))


def carry_out(all_steps: Iterable[Step], seconds: float | None) -> str:
    """Run the unfinished steps, and say what is left. A failed step is tried again next time."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    began, failed = time.monotonic(), []
    for step in all_steps:
        if (mark := FOLDER / f"{step.name}.done").exists():
            continue
        print(f"--- {step.name}", flush=True)
        with subprocess.Popen([sys.executable, "-m", *step.module]) as process:
            try:
                process.wait(None if seconds is None else began + seconds - time.monotonic())
            except subprocess.TimeoutExpired:
                own = psutil.Process(process.pid)
                for each in [own, *own.children(recursive=True)]:
                    each.terminate()
                return f"The time ran out in {step.name}. The same command goes on."
        if process.returncode:
            failed.append(step.name)
        else:
            step.then()
            mark.touch()
    return f"These failed: {', '.join(failed)}." if failed else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", default="data", help="where CIFAR-100 is, or is downloaded to")
    parser.add_argument("--minutes", type=float, help="stop after this long")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    sys.exit(carry_out(steps(args.root), args.minutes and 60 * args.minutes) or None)


if __name__ == "__main__":
    main()
