"""Compare a model that grows by updates with one that gets its photos at once.

    python -m benchmarks.growth --data DIR [--lives five-photos weekly camera] [--seeds 0 1 2]

DIR holds the sets, as for `benchmarks.pretrained`, whose results this needs. Each finished life is
added to benchmarks/results/own-photos/growth.csv, and is not repeated.
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

import rp2f
from benchmarks.own_photos import ALL, FROZEN, RESULTS, Album, album, flat, labels
from benchmarks.storing import RESULTS as ALL_RESULTS
from rp2f.storage.results import read_results

TABLE = RESULTS / "growth.csv"
COLUMNS = ("life", "set", "seed", "grown", "reference", "frozen", "trainings")
WEEKS_KEPT = 10
CAMERAS = ("amazon", "webcam")


def accuracy(updates: Sequence[Album], test: Album, **options: object) -> tuple[float, int]:
    """Return the accuracy after a fit and its updates, and how many updates trained the encoder."""
    model, trainings = rp2f.fit(updates[0], **ALL, **options), 0
    for photos in updates[1:]:
        model = model.learn(photos)
        trainings += bool(model.last_update.trained)
    files, truths = flat(test)
    return 100 * (labels(model.predict(files)) == truths).mean(), trainings


def stored(name: str, variant: str, seed: int) -> float:
    place = ALL_RESULTS / "pretrained" / name / variant / f"seed{seed}"
    return read_results(place / "results.json").accuracy()[0]


def five_photos(root: Path, seed: int) -> tuple[float, ...]:
    """Begin with five photos of each class, and learn the others in three updates."""
    train, test = album(root, "train"), album(root, "test")
    updates = [{name: own[:5] for name, own in train.items()}]
    updates += [{name: own[5 + part :: 3] for name, own in train.items()} for part in range(3)]
    grown, trainings = accuracy(updates, test, seed_everything=seed)
    one_fit = accuracy([train], test, seed_everything=seed)[0]
    return grown, one_fit, stored(root.name, "frozen", 0), trainings


def weekly(root: Path, seed: int) -> tuple[float, ...]:
    """Learn a class a week, and offer the latest weeks' folders again."""
    weeks = [*album(root, "train").items()]
    updates = [dict(weeks[max(0, end - WEEKS_KEPT) : end]) for end in range(2, len(weeks) + 1)]
    grown, trainings = accuracy(updates, album(root, "test"), seed_everything=seed)
    return (
        grown,
        stored(root.name, "rp2f-adapters", seed),
        stored(root.name, "frozen", 0),
        trainings,
    )


def camera(root: Path, seed: int) -> tuple[float, ...]:
    """Learn the same classes from a second camera. The test images are from both."""
    train, test = ([album(root / name, split) for name in CAMERAS] for split in ("train", "test"))
    both, test = ({name: a[name] + b[name] for name in a} for a, b in (train, test))
    grown, trainings = accuracy(train, test, seed_everything=seed)
    one_fit = accuracy([both], test, seed_everything=seed)[0]
    return grown, one_fit, accuracy([both], test, **FROZEN)[0], trainings


LIVES = {
    "five-photos": (five_photos, ("gtsrb", "grocery")),
    "weekly": (weekly, ("grocery",)),
    "camera": (camera, ("office-caltech",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lives", nargs="+", choices=LIVES, default=[*LIVES])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    if not TABLE.exists():
        TABLE.write_text(",".join(COLUMNS) + "\n", "utf-8")
    done = {tuple(row[:3]) for row in csv.reader(TABLE.read_text("utf-8").splitlines())}
    for seed in args.seeds:
        for life in args.lives:
            measure, sets = LIVES[life]
            for name in (name for name in sets if (life, name, str(seed)) not in done):
                figures = (f"{round(x, 2):g}" for x in measure(args.data / name, seed))
                with TABLE.open("a", encoding="utf-8") as file:
                    file.write(",".join([life, name, str(seed), *figures]) + "\n")


if __name__ == "__main__":
    main()
