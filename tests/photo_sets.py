"""Photos of classes that overlap, so that confidences are far from 1, on a fixed encoder."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rp2f as package
from harness import succeed

TRUST = ("--trust", "probes")
FIXED = {
    "config": "frozen.yaml",
    "backbone": {"class_path": "probes.Fixed"},
    "trainer": {"accelerator": "cpu"},
}


def photo(kind, number):
    centre = np.random.default_rng(zlib.crc32(kind.encode())).normal(size=(8, 8, 3))
    noise = np.random.default_rng([zlib.crc32(kind.encode()), number]).normal(size=(8, 8, 3))
    return np.uint8((128 + 16 * centre + 30 * noise).clip(0, 255))


def arrays(**counts):
    return {kind: [photo(kind, n) for n in range(count)] for kind, count in counts.items()}


def album(root, **classes):
    """For each class a number of photos, or their numbers."""
    for name, numbers in classes.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in range(numbers) if isinstance(numbers, int) else numbers:
            Image.fromarray(photo(name, number)).save(Path(root, name, f"{name}{number}.png"))
    return Path(root)


def unseen(*kinds, count=15):
    return [photo(kind, 10**6 + number) for kind in kinds for number in range(count)]


def fit(root, run_dir, *more):
    options = ["--backbone", "probes.Fixed", "--trainer.accelerator=cpu", "--trainer.logger=false"]
    return [
        "fit",
        *("--config=folders.yaml", "--config=frozen.yaml"),
        *options,
        "--data.root",
        root,
        "--run_dir",
        run_dir,
        *more,
    ]


def adapter_fit(weights, root, run_dir, *more):
    """The default method on a tiny ViT. It trains in float32, so that all machines agree."""
    return [
        *("fit", "--config=folders.yaml", "--data.root", root, "--run_dir", run_dir),
        *("--backbone.name=timm/test_vit@32", "--backbone.weights", weights),
        *("--trainer.accelerator=cpu", "--bfloat16=false"),
        '--config={"method.least_images": 30, "method.lr": 0.001, "trainer.max_epochs": 2}',
        *more,
    ]


def learn(old, root, run_dir, *more):
    options = [*TRUST, "--trainer.logger=false", *more]
    return ["learn", "--ckpt_path", old, "--data.root", root, "--run_dir", run_dir, *options]


def edit(old, run_dir, *more):
    return ["edit", "--ckpt_path", old, "--run_dir", run_dir, *TRUST, *more]


def merge(run_dir, *more):
    return ["merge", *more, "--run_dir", run_dir, *TRUST]


def load(model):
    return package.load(model, trust=["probes"])


def info(model):
    succeed("info", "--ckpt_path", model, "--output", "info.json", "--overwrite", "true")
    return json.loads(Path("info.json").read_text())


def assert_same_model(one, other, reject=0.3):
    """Far closer than the 0.01 that is promised."""
    one, other = (load(each) if isinstance(each, str | Path) else each for each in (one, other))
    assert one.registry.counts() == other.registry.counts()
    images = unseen("ant", "bee", "cat", "dog", "eel")
    ours, theirs = (model.predict(images, reject=reject) for model in (one, other))
    assert [answer.label for answer in ours] == [answer.label for answer in theirs]
    assert min(answer.confidence for answer in ours) < 0.9
    for field in ("confidence", "familiarity"):
        expected = pytest.approx([getattr(answer, field) for answer in theirs], abs=1e-3)
        assert [getattr(answer, field) for answer in ours] == expected
