"""What `folders.yaml` costs an image, against a frozen ResNet-18 at 224 pixels.

    OMP_NUM_THREADS=1 python -m benchmarks.adapter_cost FOLDER_OF_CLASS_FOLDERS

It writes benchmarks/results/own-photos/cost.csv.
"""

import csv
import sys
import time
from pathlib import Path

import rp2f
from benchmarks.scale import RESNET

TABLE = Path(__file__).with_name("results") / "own-photos" / "cost.csv"
CLASSES, PHOTOS = 8, 40


def milliseconds(root: Path, **options: object) -> tuple[float, float]:
    """Return the time to learn one image of a second task, with overheads, and to predict one."""
    folders = sorted(root.iterdir())[: CLASSES + 2]
    photos = [(folder.name, sorted(folder.iterdir())[:PHOTOS]) for folder in folders]
    model = rp2f.fit({name: files[:5] for name, files in photos[:2]}, **options)
    files, times = [file for _, own in photos[2:] for file in own], [time.process_time()]
    model = model.learn(dict(photos[2:]), data={"holdout": 0})
    times.append(time.process_time())
    model.predict(files)
    times.append(time.process_time())
    return 1000 * (times[1] - times[0]) / len(files), 1000 * (times[2] - times[1]) / len(files)


def main() -> None:
    root = Path(sys.argv[1])
    both = zip(milliseconds(root, config="frozen.yaml", **RESNET), milliseconds(root), strict=True)
    rows = [
        [name, f"{frozen:.0f}", f"{default:.0f}", f"{default / frozen:.1f}"]
        for name, (frozen, default) in zip(("Learning", "Predicting"), both, strict=True)
    ]
    heading = ["Milliseconds an image", "Frozen ResNet-18", "`folders.yaml`", "Ratio"]
    with TABLE.open("w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([heading, *rows])


if __name__ == "__main__":
    main()
