"""Run methods under `folders.yaml` on sets of photos, and store their results for the manual.

    python -m benchmarks.pretrained rp2f-adapters frozen ranpac --data DIR [--seeds 0 1 2]

DIR holds the sets, each with train/ and test/ class folders. Runs that are stored are not repeated.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.storing import RESULTS, store

TASKS = {"gtsrb": 5, "grocery": 9, "eurosat": 5, "cifar100": 10}
TASKS |= {"waste": 3, "hands": 2}  # no setting was chosen on these
CIFAR_IMAGES = {"train": 50, "test": 20}
BOTH = ["--readouts=[fitted, native]"]
VARIANTS = {
    "rp2f-adapters": [],
    "frozen": ["--config=frozen.yaml"],
    "simplecil": ["--config=simplecil.yaml"],
    "ranpac": ["--config=ranpac.yaml", *BOTH],
    "cofima": ["--config=cofima.yaml", *BOTH],
}


def root_of(name: str, data: Path) -> Path:
    """Return a set's folder. For CIFAR-100, that is a copy of each class's first files."""
    if name != "cifar100":
        return data / name
    sample = Path("runs", "cifar100-sample")
    for split, count in CIFAR_IMAGES.items():
        for folder in (data / name / split).iterdir():
            (own := sample / split / folder.name).mkdir(parents=True, exist_ok=True)
            for file in sorted(folder.iterdir())[:count]:
                (own / file.name).write_bytes(file.read_bytes())
    return sample


def measure(place: Path, root: Path, options: list[str]) -> None:
    folder = Path("runs", place)
    command = [sys.executable, "-m", "rp2f", "fit", "--config=folders.yaml", *options]
    places = [f"--data.root={root}", f"--run_dir={folder}", "--feature_cache=runs/features"]
    subprocess.run([*command, *places], check=True)
    store(folder, place)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    for name in args.sets:
        root = root_of(name, args.data)
        for variant in args.variants:
            for seed in args.seeds:
                own = [f"--data.tasks={TASKS[name]}", f"--seed_everything={seed}"]
                place = Path("pretrained", name, variant, f"seed{seed}")
                if not (RESULTS / place).exists():
                    measure(place, root, [*VARIANTS[variant], *own, f"--variant={variant}"])


if __name__ == "__main__":
    main()
