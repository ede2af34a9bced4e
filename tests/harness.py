"""Running rp2f as a user does, on data small enough for a test."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import probes
from rp2f.api import Classifier
from rp2f.cli import main
from rp2f.cli.fit import RunCLI
from rp2f.data.augment import Augmentation, Normalisation
from rp2f.data.batches import Lesson
from rp2f.images.preprocessing import Preprocessing
from rp2f.storage.checkpoint import read_checkpoint
from rp2f.storage.config_files import shipped_configs
from rp2f.training.run import Run

TESTS = Path(__file__).parent
CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox"]
METHODS = {
    path.stem: ["--config", name]
    for name, path in shipped_configs().items()
    if path.parent.name == "methods"
}
METHODS["ranpac"] += ["--method.width", "256"]
METHODS["rp2f-adapters"] += ["--method.least_images", "20"]
WITHOUT_SHARED_ENCODER = ("eft", "fas", "mind", "dcpoc")
BOTH = ("--readouts", "[native, fitted]")


def cases(values, *, quick):
    """Parameters for a long test. Only `make test-all` runs more than those in `quick`."""
    return [pytest.param(each, marks=() if each in quick else pytest.mark.slow) for each in values]


def methods_but(*left_out, quick):
    return cases([name for name in METHODS if name not in left_out], quick=quick)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


def rp2f(*args):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(arg) for arg in args])
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*args):
    outcome = rp2f(*args)
    assert outcome.status == 0, outcome.err
    return outcome


def start(*args, **environment):
    return python("-m", "rp2f", *args, **environment)


def python(*args, **environment):
    """A process of its own, which can import `probes`."""
    return subprocess.Popen(
        [sys.executable, *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(TESTS), "OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def wait_for(path, process):
    deadline = time.monotonic() + 240
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def tiny_fit(root, run_dir, *more):
    """Three tasks of two epochs of three batches, with momentum so that optimisers have state."""
    return [
        *("fit", "--config", "cifar100-small.yaml", "--data.root", root, "--run_dir", run_dir),
        *("--data.tasks", 3, "--data.batch_size", 8, "--data.crop_padding", 1),
        *("--backbone.depth", 8, "--backbone.width", 4),
        *("--optimizer.momentum", 0.5, "--optimizer.decay_at", [0.5]),
        *("--trainer.max_epochs", 2, "--trainer.accelerator", "cpu"),
        *("--trainer.log_every_n_steps", 1, "--data.unrelated", "photos", "--recipe", "none"),
        *more,
    ]


def folder_fit(root, run_dir, *more):
    """`tiny_fit` on a user's own folders, which it mirrors alike."""
    return tiny_fit(root, run_dir, "--data.dataset", "folders", "--data.flip", "true", *more)


def predicted(run_dir, images, *more):
    outcome = succeed("predict", "--ckpt_path", checkpoint_of(run_dir), "--images", images, *more)
    return list(csv.DictReader(io.StringIO(outcome.out, newline="")))


def refused(*args):
    """The message with which a command line is turned down."""
    outcome = rp2f(*args)
    assert outcome.status == 2, outcome.err
    return outcome.err


def probe(name, **options):
    return [
        "--trainer.callbacks+",
        json.dumps({"class_path": f"probes.{name}", "init_args": options}),
    ]


def finish_despite_interruptions(command, run_dir):
    probes.StopEveryEpoch.epochs = 0
    positions = []
    while (outcome := rp2f(*command, *probe("StopEveryEpoch"))).status:
        assert outcome.status == 128 + signal.SIGTERM, outcome.err
        assert position(run_dir) not in positions
        positions.append(position(run_dir))
    assert positions


def class_image(label, rng, size=8):
    colour = np.array([(label + 1) >> bit & 1 for bit in range(3)]) * 90
    return Image.fromarray((colour + rng.integers(0, 160, (size, size, 3))).astype(np.uint8))


def write_folders(root, classes=CLASSES, train=12, test=(4, 3), seed=0):
    """Noisy colour patches. Classes take turns in having each of the `test` counts."""
    rng = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        for split, count in (("train", train), ("test", test[label % len(test)])):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                class_image(label, rng).save(root / split / name / f"{index:02}.png")
    return root


def copy_classes(source, target, classes, splits=("train", "test")):
    """Some classes of `write_folders`. A single split becomes a flat folder."""
    for split in splits:
        for name in classes:
            shutil.copytree(source / split / name, target / (split if splits[1:] else "") / name)
    return target


def write_tiny_imagenet(root, classes=CLASSES):
    rng = np.random.default_rng(0)
    (root / "val" / "images").mkdir(parents=True)
    lines = []
    for label, name in reversed(list(enumerate(classes))):
        (root / "train" / name / "images").mkdir(parents=True)
        (root / "train" / name / f"{name}_boxes.txt").write_text("not an image")
        for index in range(4):
            image = class_image(label, rng).convert("RGB" if index else "L")
            image.save(root / "train" / name / "images" / f"{name}_{index}.JPEG")
        class_image(label, rng).save(root / "val" / "images" / f"val_{len(lines)}.JPEG")
        lines.append(f"val_{len(lines)}.JPEG\t{name}\t0\t0\t7\t7\n")
    (root / "val" / "val_annotations.txt").write_text("".join(lines))
    return root


def random_lesson(task=0, count=24, **changes):
    generator = torch.Generator().manual_seed(task)
    fields = {
        "tasks": range(task, task + 1),
        "images": torch.randint(256, (count, 8, 8, 3), generator=generator, dtype=torch.uint8),
        "labels": torch.arange(count) % 2,
        "batch_size": 8,
        "augmentation": Augmentation(0, False),
        "normalise": Normalisation(Preprocessing(), torch.device("cpu")),
        "generator": generator,
    }
    return Lesson(**fields | changes)


def checkpoint_of(run_dir):
    return run_dir / "checkpoints" / "last.ckpt"


def saved(run_dir):
    return torch.load(checkpoint_of(run_dir), weights_only=True, map_location="cpu")


def opened(run_dir):
    """The run's model, with its whole method."""
    return Classifier.open(read_checkpoint(checkpoint_of(run_dir)), ["probes"], to_learn=True)


def tensors(run_dir, start):
    return {name: t for name, t in saved(run_dir)["state_dict"].items() if name.startswith(start)}


def position(run_dir):
    state = saved(run_dir)["rp2f"]["run"]
    return state["lesson"], state["phase"], state["epoch"]


def results(run_dir):
    return json.loads((run_dir / "results.json").read_text())


def board(run_dir):
    return EventAccumulator(str(run_dir / "tensorboard"), {"scalars": 0, "images": 0}).Reload()


def curves(run_dir):
    events = board(run_dir)
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def assert_same_run(one, other):
    torch.testing.assert_close(saved(one)["state_dict"], saved(other)["state_dict"], rtol=0, atol=0)
    assert results(one)["readouts"] == results(other)["readouts"]
    assert curves(one) == curves(other)


def snapshot(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def changed(before, module):
    now = module.state_dict()
    return {name for name in now if name not in before or not torch.equal(before[name], now[name])}


def stored_trials():
    """The rows of the search behind the manual's comparison, with each setting as a dictionary."""
    with (TESTS.parent / "benchmarks/results/search.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            pairs = (flag.split("=") for flag in row["setting"].split())
            yield row | {"setting": {key: json.loads(value) for key, value in pairs}}


def settings_of(*args):
    """The settings that `rp2f fit` resolves from a command line."""
    return RunCLI([str(arg) for arg in args]).run_config.settings


def checked_run(*args):
    """The run of a command line, after all checks that need no images."""
    return Run(RunCLI([str(arg) for arg in args]).run_config, on_login_node=True)
