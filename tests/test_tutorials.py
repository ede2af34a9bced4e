"""The tutorials' commands work as written, on tiny images and with a tiny backbone."""

import csv
import json
import re
import shlex
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import rp2f as package
from harness import TESTS, results, succeed, write_folders

FRUIT = ["Avocado", "Banana", "Kiwi", "Lemon", "Orange", "Pink-Lady", "Royal-Gala"]
ON_CPU = ["--trainer.accelerator=cpu", "--trainer.logger=false", "--trainer.max_epochs=1"]


def commands_of(page):
    """Return the words of each `rp2f` command in the page's code blocks, in order."""
    text = (TESTS.parent / "docs" / page).read_text(encoding="utf-8").replace("\\\n", " ")
    blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S))
    return [shlex.split(line) for line in re.findall(r"^(?:\$ )?rp2f (.*)", blocks, re.M)]


def value_of(flag, command):
    return command[command.index(flag) + 1]


def write_photos(folder, names, numbers):
    """Give each class a colour of its own. A name and a number always give the same photo."""
    for name in names:
        Path(folder, name).mkdir(parents=True)
        seed = zlib.crc32(name.encode())
        colour = np.random.default_rng(seed).integers(0, 216, 3)
        for number in numbers:
            noise = np.random.default_rng([seed, number]).integers(0, 40, (16, 16, 3))
            Image.fromarray(np.uint8(colour + noise)).save(Path(folder, name, f"{number}.png"))


def read_csv(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def correct_labels(file, classes):
    """Do what the reader does in a spreadsheet: each photo's folder has its true class."""
    rows = read_csv(file)
    with Path(file).open("w", encoding="utf-8-sig", newline="") as text:
        writer = csv.DictWriter(text, rows[0].keys())
        writer.writeheader()
        for row in rows:
            truth = Path(row["path"]).parent.name
            writer.writerow(row | {"label": truth if truth in classes else ""})


@pytest.fixture
def exported(monkeypatch):
    """Collect what `export` would convert. torch takes many seconds to trace even a tiny model."""
    predictors = []

    def to_onnx(predictor, batch_size):
        predictors.append(predictor)
        return b"graph"

    monkeypatch.setattr("rp2f.cli.models.to_onnx", to_onnx)
    return predictors


def test_the_tutorial_on_your_own_images(exported):
    write_photos("week1", FRUIT, range(4))
    write_photos("week2", ["Satsumas"], range(5))
    write_photos("week3", [*FRUIT, "Red-Grapefruit", "Satsumas"], range(12))
    write_photos("week4", [*FRUIT, "Red-Grapefruit", "Satsumas"], range(12, 20))
    write_photos("inbox", ["Lemon", "Milk"], range(20, 23))
    write_photos("vegetables", ["Banana", "Leek"], range(30, 50))
    write_photos("shelves", [*FRUIT, "Leek"], range(50, 57))
    write_photos("check", [*FRUIT, "Leek", "Satsumas"], range(60, 63))
    torch.save(timm.create_model("test_vit").state_dict(), "weights.pth")
    backbone = ["--backbone.name=timm/test_vit@16", "--backbone.weights=weights.pth"]
    small = {
        "fit": [*backbone, "--method.least_images=30", "--trainer.max_epochs=1", *ON_CPU],
        "learn": ON_CPU,
    }

    printed = {}
    for command in commands_of("own-images.md"):
        name = command[0]
        printed[name] = succeed(*command, *small.get(name, [])).out
        if name == "predict":
            predictions = read_csv(value_of("--output", command))
            correct_labels(value_of("--output", command), FRUIT)
        if name in small and Path(root := value_of("--data.root", command)).is_dir():
            shutil.rmtree(root)

    v1, v2, v3, v4, v5, v6, v7 = (package.load(f"v{number}") for number in range(1, 8))
    assert v1.classes == FRUIT and results(Path("v4"))["accuracy"] > 80
    assert v2.has_encoder_of(v1) and v5.has_encoder_of(v4)
    assert not v3.has_encoder_of(v2) and not v4.has_encoder_of(v3)
    assert v2.tasks == [FRUIT, ["Satsumas"]]
    assert v3.tasks == [FRUIT, ["Satsumas"], ["Red-Grapefruit"]]
    assert len(predictions) == 6 and all(row["familiarity"] for row in predictions)
    assert v5.registry.counts()["Lemon"] == v4.registry.counts()["Lemon"] + 3
    assert set(v6.classes) == {*v5.classes, "Red-Apple"} - {"Kiwi", "Pink-Lady", "Royal-Gala"}
    assert v7.classes == [*v6.classes, "Leek"]
    assert all(name in printed["info"] for name in v7.classes)
    assert "Top-3" in printed["test"] and "Red-Apple" in Path("report.html").read_text("utf-8")

    assert Path("shop.onnx").read_bytes() == b"graph"
    (predictor,) = exported
    assert predictor.model.classes == v7.classes and predictor.familiarity
    files = sorted(Path("check").glob("Le*/*"))
    assert [answer.label for answer in v7.predict(files)] == [file.parent.name for file in files]


@pytest.fixture
def sweep_in_process(monkeypatch):
    """Run a sweep's jobs in this process, which spares each of them its imports."""

    def run_here(jobs, shares):
        for job in jobs:
            succeed(*job.command("rp2f")[3:])
            yield job, ""

    monkeypatch.setattr("rp2f.sweeps.runner.run_here", run_here)


def test_the_tutorial_on_reproducing_rp2f(sweep_in_process, monkeypatch):
    # The figures are built, but not rendered, which would take longer than all the runs.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    write_folders(Path("data"), train=8)
    tiny = ["--data.tasks=3", "--backbone.depth=8", "--backbone.width=4", *ON_CPU]

    printed, learnt = [], []
    for command in commands_of("reproducing.md"):
        printed.append(succeed(*command, *(tiny if command[0] in ("fit", "sweep") else [])).out)
        learnt.append(len(results(Path("runs/small/rp2f"))["task_il"]["matrix"]))

    assert learnt[:2] == [2, 3]
    ours, finetune = (results(Path("runs/small", name)) for name in ("rp2f", "finetune"))
    assert (ours["method"], finetune["method"]) == ("rp2f", "finetune")
    for group in ("optimizer", "readout", "data"):
        assert ours["config"][group] == finetune["config"][group]
    assert ours["config"]["optimizer"]["muon"] and [*finetune["readouts"]] == [*ours["readouts"]]
    assert re.search(r"^finetune .*\nrp2f ", printed[3], re.M)

    paper = json.loads(Path("paper.json").read_text())
    assert (paper["method"], [*paper["readouts"]]) == ("rp2f-paper", ["native"])
    assert paper["batch_statistics"] and not paper["config"]["optimizer"]["muon"]

    ablation = read_csv("report/tables.csv")
    assert len(ablation) == 6 and all(row["task_il_acc"] for row in ablation)
    assert all(Path("report", name).stat().st_size for name in ("report.html", "tables.tex"))
    assert any(Path("report").glob("*-singular-values.pdf"))
