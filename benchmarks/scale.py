"""How a frozen ResNet-18's cost grows, written to benchmarks/results/own-photos/scale.csv.

    OMP_NUM_THREADS=1 python -m benchmarks.scale

Each class has ten photos of noise. At 32 pixels the encoder is cheap, so all other costs show.
Times are CPU time, without imports.
"""

import csv
import io
import json
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import rp2f
from rp2f.cli import main as run

TABLE = Path(__file__).with_name("results") / "own-photos" / "scale.csv"
RESNET = {
    "backbone": {"name": "timm/resnet18.a1_in1k"},
    "data": {"batch_size": 32},
    "readout": {"grids": [1], "unit_length": False},
}
FIT = (
    "fit",
    "-c",
    "folders.yaml",
    "-c",
    "frozen.yaml",
    "-c",
    json.dumps(RESNET),
    "--data.image_size=32",
)


def photos(classes: range, side: int = 32) -> Path:
    root = Path(f"photos-{classes.start}-{classes.stop}-{side}")
    for label in () if root.exists() else classes:
        (folder := root / f"class {label}").mkdir(parents=True)
        rng = np.random.default_rng(label)
        look = rng.integers(128, size=(4, 4, 3)).repeat(side // 4, 0).repeat(side // 4, 1)
        for index in range(10):
            noisy = look + rng.integers(128, size=look.shape)
            Image.fromarray(np.uint8(noisy)).save(folder / f"{index}.png")
    return root


def command(*args: object) -> tuple[float, int]:
    """Run a command, and return its CPU seconds and the number of bytes that it prints."""
    began, said = time.process_time(), io.StringIO()
    with redirect_stdout(said), redirect_stderr(said):
        assert run([*map(str, args)]) == 0, said.getvalue()
    return time.process_time() - began, len(said.getvalue().encode())


def fit(classes: int, tasks: int) -> float:
    root, folder = photos(range(classes)), f"fit-{classes}-{tasks}"
    return command(*FIT, "--data.root", root, "--data.tasks", tasks, "--run_dir", folder)[0]


def learn(step: int) -> tuple[float, int, float]:
    """Learn two more classes. Return the seconds, the bytes printed and the checkpoint's MB."""
    root, folder = photos(range(2 * step, 2 * step + 2)), Path(f"v{step}")
    earlier = Path(f"v{step - 1}" if step > 1 else "fit-2-1", "checkpoints", "last.ckpt")
    cost = command("learn", "--ckpt_path", earlier, "--data.root", root, "--run_dir", folder)
    earlier.unlink()
    return *cost, (folder / "checkpoints" / "last.ckpt").stat().st_size / 1e6


def in_python() -> tuple[float, float]:
    """Time predicting ten images, and learning them as a class, at the backbone's own size."""
    model = rp2f.fit(photos(range(20), 224), config="frozen.yaml", **RESNET)
    files, times = sorted(photos(range(20, 21), 224).glob("*/*")), [time.process_time()]
    for step in (model.predict, lambda files: model.learn({"owl": files})):
        step(files)
        times.append(time.process_time())
    return times[1] - times[0], times[2] - times[1]


def main() -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        fit(2, 1)
        steps = [*map(learn, range(1, 104))]
        first, last = np.median(steps[:5], axis=0), np.median(steps[-5:], axis=0)
        rows = {
            "`fit` on 100 classes and on 1,000, in seconds": (fit(100, 1), fit(1000, 1)),
            "`fit` on 10 and on 100 tasks of ten classes, in seconds": (
                fit(100, 10),
                fit(1000, 100),
            ),
            "The 3rd and the 101st `learn` (medians of five), in seconds": (first[0], last[0]),
            "The text that those two print, in kB": (first[1] / 1000, last[1] / 1000),
            "The checkpoints of those two, in MB": (first[2], last[2]),
            "`model.predict` and `model.learn` on ten photos, in seconds": in_python(),
        }
    lines = ([name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"] for name, (a, b) in rows.items())
    with TABLE.open("w", encoding="utf-8") as file:
        heading = ["Compared", "First", "Second", "Ratio"]
        csv.writer(file, lineterminator="\n").writerows([heading, *lines])


if __name__ == "__main__":
    main()
