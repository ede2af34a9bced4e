"""Measure a model that keeps learning, and write benchmarks/results/own-photos/NAME.csv.

    python -m benchmarks.own_photos held-out few-photos unknowns adapted --data DIR

DIR holds the sets, each with train/ and test/ class folders, or with domains that hold those.
"""

import argparse
import csv
import hashlib
import random
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import rp2f
from benchmarks import storing
from rp2f.api import Classifier
from rp2f.config.options import PLAIN
from rp2f.networks import Backbone, Pretrained
from rp2f.storage.results import read_results

RESULTS = storing.RESULTS / "own-photos"
SETS = ("gtsrb", "eurosat", "grocery", "office-caltech")
ALL = {"data": {"holdout": 0}}  # train on every image, as when there is a test folder
FROZEN = {"config": "frozen.yaml"}
RESNET = {  # every weight of it trains
    "method": "RP2F",
    "backbone": {"name": "timm/resnet18.a1_in1k"},
    "data": {"image_size": 64, "batch_size": 32, "crop_padding": 8},
    "readout": {"grids": [1], "unit_length": False},
    "optimizer": {"lr": 0.003},
    "trainer": {"max_epochs": 3},
}
UNLABELLED = 256  # training photos, on which encoders are fused
FEATURES: dict[tuple[object, ...], torch.Tensor] = {}

Album = dict[str, list[Path]]
Rows = Iterator[Sequence[object]]


def album(root: Path, split: str) -> Album:
    found: Album = {}
    for file in sorted([*root.glob(f"{split}/*/*"), *root.glob(f"*/{split}/*/*")]):
        found.setdefault(file.parent.name, []).append(file)
    for files in found.values():
        random.Random(0).shuffle(files)
    return dict(sorted(found.items()))


def halves(train: Album) -> Iterator[tuple[Album, Album]]:
    """Split the classes into even and odd ones, and yield the pair in both orders."""
    even, odd = (dict([*train.items()][first::2]) for first in (0, 1))
    return iter([(even, odd), (odd, even)])


def flat(photos: Album) -> tuple[list[Path], np.ndarray]:
    files = [file for own in photos.values() for file in own]
    return files, np.array([name for name, own in photos.items() for _ in own])


def labels(answers: Sequence) -> np.ndarray:
    return np.array([answer.label for answer in answers])


@cache
def site(root: Path, first: int, sites: int) -> Classifier:
    """Fit the default model on one site's classes, which are dealt to the sites in turn."""
    return rp2f.fit(dict([*album(root, "train").items()][first::sites]), **ALL)


def with_five(model: Classifier, others: Album, root: Path) -> list[float]:
    files, truths = flat(album(root, "test"))
    model = model.learn({name: own[:5] for name, own in others.items()})
    right, small = labels(model.predict(files)) == truths, np.isin(truths, [*others])
    return [right[small].mean(), right[~small].mean(), right.mean()]


def held_out(root: Path) -> Rows:
    """Compare the accuracy that `fit` prints without a test folder with that on test images."""
    train, (files, truths), row = album(root, "train"), flat(album(root, "test")), []
    for method in (FROZEN, {}):
        with TemporaryDirectory() as folder:
            model = rp2f.fit(train, **method, run_dir=folder)
            printed = read_results(Path(folder, "results.json")).accuracy()[0] / 100
        true = (labels(model.predict(files)) == truths).mean()
        refused = rejected(model.predict(files, reject=0.05)).mean()
        row += [printed, true, abs(printed - true), refused]
    yield row


def few_photos(root: Path) -> Rows:
    for full, others in halves(album(root, "train")):
        yield with_five(rp2f.fit(full, **FROZEN, **ALL), others, root)


def adapted(root: Path) -> Rows:
    """Measure classes of five images, and unknown classes, on the default's adapted encoder."""
    files, truths = flat(test := album(root, "test"))
    for first, (known, others) in enumerate(halves(album(root, "train"))):
        model, own = site(root, first, 2), np.isin(truths, [*known])
        answers = model.predict(files, reject=0.05)
        area = roc_auc_score(own, [answer.familiarity for answer in answers])
        sure = np.array([answer.confidence for answer in answers])[own].mean()
        sure -= (labels(model.predict(files)) == truths)[own].mean()
        with TemporaryDirectory() as folder:
            tested = model.learn(linked(Path(folder), known, test))
        asked = flat({name: test[name][1::2] for name in known})[0]
        shares = rejected(answers)[own].mean(), rejected(tested.predict(asked, reject=0.05)).mean()
        yield [*with_five(model, others, root), area, *shares, sure]


def merging(root: Path) -> Rows:
    """Compare merged models. Merging frozen ones equals one fit, so that fit is measured."""
    train, (files, truths) = album(root, "train"), flat(album(root, "test"))
    unlabelled = random.Random(0).sample(flat(train)[0], UNLABELLED)
    models = [rp2f.fit(train, **FROZEN, **ALL)]
    with TemporaryDirectory() as folder:
        for number, file in enumerate(unlabelled):
            Path(folder, f"{number}{file.suffix}").symlink_to(file.absolute())
        for sites in (2, 4):
            adapted_apart = [site(root, first, sites) for first in range(sites)]
            models.append(rp2f.merge(adapted_apart, images=folder))
    yield [(labels(each.predict(files)) == truths).mean() for each in (*models, site(root, 0, 1))]


def unknowns(root: Path) -> Rows:
    """Measure `reject`. For the last three columns, half of the test images form a test folder."""
    files, truths = flat(test := album(root, "test"))
    for known, others in halves(album(root, "train")):
        model, own = rp2f.fit(known, **FROZEN, **ALL), np.isin(truths, [*known])
        answers = model.predict(files, reject=0.05)
        area = roc_auc_score(own, [answer.familiarity for answer in answers])
        shares = [rejected(answers)[own].mean()]
        shares.append(rejected(model.learn(others).predict(files, reject=0.05)).mean())
        asked, kinds = flat({name: each[1::2] for name, each in test.items()})
        with TemporaryDirectory() as folder:
            model = rp2f.fit(linked(Path(folder, "first"), known, test), **FROZEN)
            found = rejected(model.predict(asked, reject=0.05))
            model = model.learn(linked(Path(folder, "second"), others, test))
        own = np.isin(kinds, [*known])
        later = rejected(model.predict(asked, reject=0.05)).mean()
        yield [area, *shares, found[own].mean(), later, found[~own].mean()]


def rejected(answers: Sequence) -> np.ndarray:
    return np.array([answer.label is None for answer in answers])


def linked(root: Path, train: Album, test: Album) -> Path:
    for name in train:
        for split, files in (("train", train[name]), ("test", test[name][::2])):
            (root / split / name).mkdir(parents=True)
            for number, file in enumerate(files):
                (root / split / name / f"{number}{file.suffix}").symlink_to(file.absolute())
    return root


def trained_encoder(root: Path) -> Rows:
    """Compare three whole tasks with learning half of each, partly mislabelled, and then all."""
    train, (files, truths) = album(root, "train"), flat(album(root, "test"))
    tasks = [[*map(str, task)] for task in np.array_split([*train], 3)]
    whole = rp2f.fit({name: train[name] for name in tasks[0]}, **RESNET)
    whole = whole.learn({name: train[name] for name in tasks[1]})
    with TemporaryDirectory() as folder:
        last = whole.learn({name: train[name] for name in tasks[2]}, run_dir=folder)
        estimate = read_results(Path(folder, "results.json")).change["old"]
    old = np.isin(truths, whole.classes)
    expected = last.predict(files, reject=0.05), last.predict(files)
    was = labels(whole.predict(files)) == truths
    true_change = (labels(expected[1]) == truths)[old].mean() - was[old].mean()

    def half(task: list[str]) -> Album:
        own = [train[name][: len(train[name]) // 2] for name in task]
        wrong = [files[: len(files) // 10] for files in own]
        return {n: own[i][len(wrong[i]) :] + wrong[i - 1] for i, n in enumerate(task)}

    grown = rp2f.fit(half(tasks[0]), **RESNET).learn(half(tasks[1])).learn(half(tasks[2]))
    before, after = labels(grown.predict(files)), labels(grown.learn(train).predict(files))
    yield [
        *((each == truths).mean() for each in (labels(expected[1]), before, after)),
        (after == labels(expected[1])).mean(),
        (estimate["after"] - estimate["before"]) / 100,
        true_change,
        rejected(expected[0]).mean(),
    ]


TABLES = {
    "held-out": (
        held_out,
        SETS,
        [
            f"{method}: {column}"
            for method in ("Frozen", "Default")
            for column in ("printed", "on test images", "distance", "rejected")
        ],
    ),
    "few-photos": (few_photos, SETS, ["Classes of five photos", "Other classes", "All"]),
    "unknowns": (
        unknowns,
        SETS,
        [
            *("AUROC", "Known rejected", "After an update"),
            *("With a test folder: known rejected", "After an update", "Unknown rejected"),
        ],
    ),
    "adapted": (
        adapted,
        SETS,
        [
            *("Classes of five photos", "Other classes", "All", "AUROC", "Known rejected"),
            *("With a test folder", "Confidence above accuracy"),
        ],
    ),
    "merging": (merging, SETS[::2], ["Frozen", "Two sites", "Four sites", "One model"]),
    "trained-encoder": (
        trained_encoder,
        SETS[:2],
        [
            *("All photos in turn", "Half, some mislabelled", "Then the grown folder"),
            *("Labels that agree", "Old classes' change, estimated", "On test images"),
            "Known rejected",
        ],
    ),
}


def cached_in_memory(encode=Backbone.forward_with):
    """Wrap `forward_with`, so that an encoder with the same weights sees each image once."""

    def forward_with(self, state, images, pooling=PLAIN):
        if not pooling.grids:
            return encode(self, state, images, pooling)
        mean, std = (
            torch.tensor(x).view(3, 1, 1) for x in (self.preprocessing.mean, self.preprocessing.std)
        )
        pixels = ((images * std + mean) * 255).round().byte().contiguous()
        last = [*self.halves().layers()][-1] + ".weight"
        weights = state.get(last, self.get_parameter(last)).double().sum().item()
        keys = [(hashlib.sha1(each.numpy()).digest(), weights) for each in pixels]
        if new := [row for row, key in enumerate(keys) if key not in FEATURES]:
            with torch.no_grad():
                found = encode(self, state, images[new], pooling)
            FEATURES.update(zip([keys[row] for row in new], found, strict=True))
        return torch.stack([FEATURES[key] for key in keys])

    return forward_with


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    RESULTS.mkdir(exist_ok=True)
    for table in args.tables:
        measure, sets, columns = TABLES[table]
        encode = Backbone.forward_with if measure is trained_encoder else cached_in_memory()
        with patch.object(Pretrained, "forward_with", encode):
            found = {name: 100 * np.mean([*measure(args.data / name)], axis=0) for name in sets}
        found["Mean"] = np.mean([*found.values()], axis=0)
        rows = ([name, *(f"{share:.1f}" for share in own)] for name, own in found.items())
        with (RESULTS / f"{table}.csv").open("w", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([["Set", *columns], *rows])


if __name__ == "__main__":
    main()
