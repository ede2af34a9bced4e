"""Mistakes in a method of one's own stop the run, and name the attribute."""

from copy import deepcopy
from pathlib import Path

import pytest
import torch
from lightning import Callback
from torch import nn

import probes
import rp2f as package
from harness import METHODS, checkpoint_of, methods_but, probe, refused, results, succeed, tiny_fit
from photo_sets import album, fit
from rp2f.methods import Method
from rp2f.networks import TensorStore


class Projecting(Method):
    """Its second task on has a loss that passes through a layer of its own."""

    def build(self, backbone):
        super().build(backbone)
        self.projector = nn.Linear(backbone.features, 2)

    def losses(self, batch, lesson):
        losses = super().losses(batch, lesson)
        if lesson.task:
            losses["projected"] = self.projector(self.extractor(batch.images)).square().mean()
        return losses


class Careful(Projecting):
    """It trains its layer, has a constant, and remembers in the ways that the manual shows."""

    def __init__(self):
        super().__init__()
        self.constant, self.means, self.teachers = [torch.ones(2)], TensorStore(), nn.ModuleList()

    def trained(self, lesson):
        return [*super().trained(lesson), (self.projector, None)]

    def begin_task(self, lesson):
        self.constant = [self.constant[0].clone()]
        self.means.append({"mean": torch.ones(1, 3)})
        self.teachers.append(deepcopy(self.extractor).eval())


class FixedProjection(Projecting):
    def build(self, backbone):
        super().build(backbone)
        self.projector.requires_grad_(False)


class Listing(Method):
    def __init__(self):
        super().__init__()
        self.prototypes = []

    def end_task(self, lesson):
        self.prototypes.append({"mean": torch.ones(3)})


class Averaging(Method):
    def __init__(self):
        super().__init__()
        self.average = torch.zeros(())

    def after_batch(self, batch, lesson):
        self.average += batch.images.mean()


class ListingTeachers(Method):
    def begin_task(self, lesson):
        self.teachers = [deepcopy(self.extractor)]


class LateModule(Method):
    def begin_task(self, lesson):
        self.late = nn.Linear(2, 2)


class LateStore(Method):
    def end_task(self, lesson):
        self.store = TensorStore()
        self.store.write({"mean": torch.ones(2)})


class GrowingBuffer(Method):
    def __init__(self):
        super().__init__()
        self.register_buffer("means", torch.empty(0))

    def end_task(self, lesson):
        self.means = torch.cat([self.means, torch.ones(1)])


def command(kind, images, monkeypatch):
    monkeypatch.setattr(probes, kind.__name__, kind, raising=False)
    monkeypatch.setattr(kind, "__module__", "probes")
    return tiny_fit(images, "run", "--method", f"probes.{kind.__name__}")


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Projecting, "Projecting.projector gets gradients, and is in no optimiser"),
        (Listing, "Listing.prototypes holds tensors that no checkpoint saves"),
        (Averaging, "Averaging.average holds tensors"),
        (ListingTeachers, "ListingTeachers.teachers holds tensors"),
        (LateModule, "LateModule.late was created or reshaped during a task"),
        (LateStore, "LateStore.store was created"),
        (GrowingBuffer, "GrowingBuffer.means was created or reshaped"),
    ],
)
def test_a_mistake_is_named_and_no_damaged_checkpoint_is_saved(images, monkeypatch, kind, words):
    assert words in refused(*command(kind, images, monkeypatch))
    if checkpoint_of(Path("run")).exists():
        assert package.load("run", trust=["probes"]).classes == ["ant", "bee"]


def test_python_gets_the_same_error(monkeypatch):
    method = command(LateModule, None, monkeypatch)[-1]
    with pytest.raises(package.InputError, match=r"LateModule\.late"):
        package.run("digits.yaml", method=method, run_dir="run")


@pytest.mark.parametrize("kind", [Careful, FixedProjection])
def test_a_sound_method_runs(images, monkeypatch, kind):
    succeed(*command(kind, images, monkeypatch))
    assert len(package.load("run", trust=["probes"]).tasks) == 3


@pytest.mark.parametrize("method", methods_but(quick=["derpp"]))
def test_a_subclass_of_a_shipped_method_passes_the_checks(images, monkeypatch, finished, method):
    expected = results(finished(method))["task_il"]
    monkeypatch.setattr(
        "rp2f.training.method_checks._is_users", lambda value: isinstance(value, Method)
    )
    succeed(*tiny_fit(images, "run", *METHODS[method]))
    assert results(Path("run"))["task_il"] == expected


class CountScored(Callback):
    def on_test_start(self, trainer, module):
        self.images = 0

    def on_test_batch_end(self, trainer, module, outputs, batch, index):
        self.images += len(outputs["logits"])

    def on_test_end(self, trainer, module):
        with Path("scored.txt").open("a") as file:
            print(self.images, file=file)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_callback_gets_the_test_hooks(images, monkeypatch, frozen):
    monkeypatch.setattr(probes, "CountScored", CountScored, raising=False)
    monkeypatch.setattr(CountScored, "__module__", "probes")
    usual = fit(album("photos", ant=30, bee=30), "run") if frozen else tiny_fit(images, "run")
    succeed(*usual, *probe("CountScored"))
    expected = [str(sum(row)) for row in results(Path("run"))["scored"]]
    assert Path("scored.txt").read_text().split() == expected


HOOKED = """
from torch import nn
from rp2f.methods import Method, Phase


class Hooked(Method):
    def build(self, backbone):
        super().build(backbone)
        self.offset = nn.Linear(1, 1)
        nn.init.zeros_(self.offset.bias)

    def phases(self, lesson, recipe):
        def losses(batch):
            return {"offset": -self.offset.bias.sum()}

        groups, own = [(self.offset, None)], recipe.adam(0.5)
        more = Phase(self, lesson, own, losses=losses, groups=groups, name="offset", epochs=1)
        return [*super().phases(lesson, recipe), more]

    def end_task(self, lesson):
        return {"offset": self.offset.bias.tolist()}
"""


def test_the_manuals_hooks_add_a_network_a_phase_and_an_analysis(images, monkeypatch):
    """Adam moves a weight by its rate in each of the phase's three steps."""
    Path("hooked.py").write_text(HOOKED)
    monkeypatch.syspath_prepend(Path.cwd())
    succeed(*tiny_fit(images, "run", "--method", "hooked.Hooked", "--stop_after_task", 2))
    found = results(Path("run"))["analyses"]["offset"]
    assert found == {"1": pytest.approx([1.5]), "2": pytest.approx([3.0])}
