"""Methods for pretrained backbones, on a small ViT with random weights."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from accelerator import DEVICE, pretending
from harness import (
    assert_same_run,
    opened,
    probe,
    random_lesson,
    refused,
    results,
    rp2f,
    snapshot,
    succeed,
    tensors,
)
from photo_sets import adapter_fit as fit
from photo_sets import album, edit, learn, load, merge, unseen
from probes import Fixed, Perceptron
from rp2f.config.options import Pooling
from rp2f.data.features import LessonFeatures
from rp2f.methods import CoFiMA, RanPAC, SimpleCIL
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.networks import Pretrained
from rp2f.networks.adapters import Adapters
from rp2f.networks.cached_activations import CachedActivations
from rp2f.networks.halves import plain_layers

LAYER = "network.blocks.5.mlp.fc1"
WEIGHT = f"method.extractor.{LAYER}.weight"


@pytest.fixture(scope="module")
def v1(adapted):
    return adapted / "v1"


def weight(run):
    return tensors(Path(run), WEIGHT)[WEIGHT]


def change(run):
    adapter = opened(Path(run)).method.adapters[LAYER]
    assert adapter.up.abs().max() > 1e-3
    return adapter.up.double() @ adapter.down.double()


def accuracy(run, *kinds):
    answers = load(run).predict(unseen(*kinds))
    return sum(answer.label == kinds[i // 15] for i, answer in enumerate(answers)) / len(answers)


def test_folded_adapters_compute_what_applied_ones_do():
    convolution = nn.Conv2d(3, 5, 3, stride=2, padding=2, dilation=2)
    network = nn.Sequential(convolution, nn.ReLU(), nn.Flatten(), nn.Linear(80, 4)).double()
    layers, images = plain_layers(network), torch.randn(6, 3, 8, 8).double()
    adapters, before = Adapters(layers, rank=2).double(), network(images)
    for part in adapters.parameters():
        nn.init.normal_(part)
    with adapters.applied(layers):
        applied = network(images)
    assert network(images).equal(before)
    adapters.fold_into(layers, 1.0)
    torch.testing.assert_close(network(images), applied)
    assert (applied - before).abs().min() > 1e-3


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_resnet"])
def test_the_halves_make_the_backbone(name):
    backbone, images = Pretrained(f"timm/{name}@32").eval(), torch.randn(2, 3, 32, 32)
    halves = backbone.halves()
    hidden = halves.lower(images)
    torch.testing.assert_close(halves.upper(hidden), backbone(images))
    for layer in halves.layers().values():
        nn.init.normal_(layer.weight)
    assert halves.lower(images).equal(hidden)


def test_fewer_patches_are_a_random_half_of_each_images_own_after_its_class_token():
    halves = Pretrained("timm/test_vit@64").halves()
    tokens = torch.arange(3 * 17.0).view(3, 17, 1).expand(-1, -1, 64)
    kept = halves.with_fewer_patches(tokens, 0.5)[:, :, 5] - 17 * torch.arange(3)[:, None]
    assert kept.shape == (3, 9) and not kept[:, 0].any() and kept.max() < 17
    assert all(len(own.unique()) == 9 for own in kept) and len(kept.unique(dim=0)) == 3


def test_each_task_has_its_classes_share_in_the_fused_weights(weights, v1):
    start = torch.load(weights)
    succeed(*learn(v1, album("more", **dict.fromkeys("cdefghi", 6)), "v2"))
    first = start["blocks.5.mlp.fc1.weight"] + 2 / (4 + 2) * change(v1)
    torch.testing.assert_close(weight(v1), first.float())
    torch.testing.assert_close(weight("v2"), (first + 7 / (4 + 9) * change("v2")).float())
    now = opened(Path("v2")).method.extractor.network.state_dict()
    moved = {n for n in now if n.startswith("blocks") and not now[n].equal(start[n])}
    assert len(moved) == 12
    assert {name.split(".")[1] for name in moved} == {"3", "4", "5"}


@pytest.mark.parametrize(("classes", "rate"), [(2, 0.00025), (4, 0.0005), (9, 0.001)])
def test_a_task_of_few_classes_trains_more_slowly(weights, classes, rate):
    photos = album("photos", **dict.fromkeys("abcdefghi"[:classes], 20))
    with patch.object(
        OptimizerFactory, "adam", autospec=True, side_effect=OptimizerFactory.adam
    ) as adam:
        succeed(*fit(weights, photos, "run", "--trainer.max_epochs=1"))
    assert {call.args[1] for call in adam.call_args_list} == {rate}


def test_adapters_learn_what_the_frozen_backbone_cannot_tell(weights):
    photos, more = album("photos", ant=60, bee=60), ["--method.start_importance=0"]
    succeed(*fit(weights, photos, "tuned", *more, "--trainer.max_epochs=6"))
    succeed(*fit(weights, photos, "frozen", "--method.least_images=1000"))

    def separation(run):
        model = load(run)
        images = torch.stack([torch.tensor(x) for x in unseen("ant", "bee")]).permute(0, 3, 1, 2)
        inputs = model.normalised(F.interpolate(images / 255, 32, mode="bicubic"))
        ants, bees = model.method.extractor(inputs).chunk(2)
        return (ants.mean(0) - bees.mean(0)).square().sum() / (ants.var(0) + bees.var(0)).sum()

    assert separation("tuned") > 2 * separation("frozen")


@pytest.mark.parametrize(
    "photos", [{"cat": 40}, {"cat": 14, "dog": 14}, {"cat": 40, "dog": 2}, {"ant": 70}]
)
def test_a_small_lesson_leaves_the_encoder_alone_and_adds_exact_sums(v1, photos):
    succeed(*learn(v1, album("more", **photos), "v2"))
    before, after = load(v1), load("v2")
    assert after.has_encoder_of(before)
    assert not after.statistics.drifted
    assert after.statistics.moments.sums[1].equal(before.statistics.moments.sums[1])
    assert after.statistics.moments.counts.sum() > before.statistics.moments.counts.sum()
    assert results(Path("v2"))["change"]["old"]["images"]


def test_python_trains_on_a_lesson_as_the_command_does(v1):
    succeed(*learn(v1, more := album("more", cat=24, dog=24), "v2"))
    assert load(v1).learn(more).has_encoder_of(load("v2"))
    assert not load("v2").has_encoder_of(load(v1))


def test_keeping_the_lower_halfs_outputs_changes_only_the_time(weights, v1):
    more = album("more", cat=24, dog=24)
    with patch("rp2f.networks.cached_activations._MOST_NUMBERS", 0):
        succeed(*learn(v1, more, "whole"))
    succeed(*learn(v1, more, "halves"))
    torch.testing.assert_close(weight("halves"), weight("whole"), atol=1e-4, rtol=0)
    found, expected = (load(run).statistics.moments.means() for run in ("halves", "whole"))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["test_vit", "test_vit2"])
@pytest.mark.parametrize(
    ("grids", "passes"), [([], 0), ([1, 2, 0, 3], 0), ([1, 0, 0, 0, 0, 1], 24)]
)
def test_features_start_midway_unless_they_need_the_lower_half(name, grids, passes):
    backbone, lesson = Pretrained(f"timm/{name}@32"), random_lesson(0)
    lesson = replace(lesson, images=torch.randint(256, (24, 32, 32, 3), dtype=torch.uint8))
    rows, layer = torch.arange(24), backbone.get_submodule(LAYER)
    state = {f"{LAYER}.weight": 100 * torch.randn_like(layer.weight)}
    sample, seen = (
        LessonFeatures(backbone, lesson, rows.flip(0), Pooling(grids, unit_length=True)),
        [],
    )
    expected = sample.extracted(state)
    lesson.cached_activations[backbone] = CachedActivations.of(backbone, lesson.plain(rows), 24)
    backbone.network.patch_embed.register_forward_pre_hook(lambda _, x: seen.extend(x[0]))
    torch.testing.assert_close(sample.extracted(state), expected, atol=1e-5, rtol=0)
    assert len(seen) == passes
    assert (sample.extracted() - expected).abs().max() > 1e-3


def test_a_size_that_the_patches_do_not_divide_is_rounded(weights, v1):
    outcome = succeed(*fit(weights, v1.parent / "photos", "run", "--data.image_size=35"))
    assert "Rounded data.image_size from 35 to 32" in outcome.err
    assert load("run").has_encoder_of(load(v1))
    assert load("run").learn(album("more", cat=3), data={"holdout": 0}).method.image_size == (
        32,
        32,
    )


def test_a_stopped_lesson_continues_exactly(weights, v1):
    command = fit(weights, v1.parent / "photos", "run")
    assert rp2f(*command, *probe("AtBatch", task=1, epoch=2, action="SIGTERM")).status
    succeed(*command)
    assert_same_run(Path("run"), v1)


def test_a_device_gives_the_same_model_and_it_learns_on_there(weights, v1):
    with pretending():
        succeed(*fit(weights, v1.parent / "photos", "run"))
        succeed(*learn("run", album("more", ant=range(24, 30), cat=24, dog=24), "grown"))
        assert len(load("grown").to(DEVICE).predict(unseen("cat", count=2))) == 2
    assert_same_run(Path("run"), v1)


def test_sites_fuse_by_importance_and_keep_their_classes(weights, v1):
    succeed(*fit(weights, album("other", cat=24, dog=24, eel=24), "site"))
    assert "pass --images" in refused(*merge("both", v1, "site"))
    assert "at least 50" in refused(*merge("both", v1, "site", "--images", album("few", ant=9)))
    kinds = ("ant", "bee", "cat", "dog", "eel")
    loose = album("loose", **dict.fromkeys(kinds, range(100, 130)))
    succeed(*merge("both", v1, "site", "--images", loose))
    torch.testing.assert_close(weight("both"), (6 * weight(v1) + 7 * weight("site")) / 13)
    assert tensors(Path("both"), "method.importance")["method.importance"] == 5

    merged, files = load("both"), sorted(v1.parent.glob("photos/ant/*"))
    again = {"again": unseen("ant", count=200)}
    before, after = (
        model.learn(again, data={"holdout": 0}).statistics.moments.means()
        for model in (load(v1), merged)
    )
    carried, true = after[0] - before[0], after[-1] - before[-1]
    assert (carried - true).norm() < true.norm() / 2
    assert [answer.label for answer in merged.predict(files)].count("ant") >= 20
    succeed(*edit("both", "edited", "--remove", "eel"))
    succeed(*learn("edited", album("last", fox=24, gnu=24), "grown"))
    assert accuracy("grown", "ant", "cat", "fox") > 0.7


def test_branches_count_their_base_once(v1):
    succeed(*learn(v1, album("a", cat=24, dog=24), "a1"))
    succeed(*learn(v1, album("b", eel=24, fox=24), "b1"))
    kinds = ("ant", "bee", "cat", "dog", "eel", "fox")
    loose = album("loose", **dict.fromkeys(kinds, range(100, 120)))
    succeed(*merge("both", "a1", "b1", "--base", v1, "--images", loose))
    expected = (8 * weight("a1") + 8 * weight("b1") - 6 * weight(v1)) / 10
    torch.testing.assert_close(weight("both"), expected)
    assert load("both").registry.counts()["ant"] == load(v1).registry.counts()["ant"]
    assert torch.linalg.eigvalsh(load("both").statistics.moments.scatter())[0] > -1e-9
    assert accuracy("both", *kinds) > 0.7


def test_a_second_run_and_another_readout_take_their_features_from_the_cache(weights):
    photos, passes, parts = album("photos", ant=12, bee=12, cat=12, dog=12), [], Pretrained.parts

    def counting(self, state, images, grids):
        passes[-1] += len(images) if images.any() else 0  # blank ones try the backbone out
        return parts(self, state, images, grids)

    def run(name, *more):
        passes.append(0)
        with patch.object(Pretrained, "parts", counting):
            succeed(*fit(weights, photos, name, "--data.tasks=2", "--feature_cache=cache", *more))

    run("first")
    run("second")
    run("means", "--config=simplecil.yaml")
    run("larger", "--data.image_size=48")
    assert passes == [48, 0, 0, 48]
    succeed(*fit(weights, photos, "plain", "--data.tasks=2"))
    for name in ("first", "second"):
        found, expected = (tensors(Path(run), "statistics.") for run in (name, "plain"))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)

    for file in Path("cache").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    Path("cache/notes.txt").write_text("not ours")
    with patch("rp2f.data.cache.MAX_BYTES", 30_000):
        run("damaged")
    assert passes[-1] == 48
    assert 0 < sum(file.stat().st_size for file in Path("cache").glob("*.features")) <= 30_000
    assert Path("cache/notes.txt").exists()


def taught(method, backbone):
    """Two lessons without any training. The features and labels of all their images."""
    method.build(backbone)
    lessons = [random_lesson(task) for task in range(2)]
    for lesson in lessons:
        method.grow([2], (8, 8))
        method.end_task(lesson)
    images = torch.cat([lesson.normalise(lesson.images) for lesson in lessons])
    return images, torch.cat([lesson.labels + 2 * lesson.task for lesson in lessons])


def test_simplecil_answers_with_the_cosine_to_each_mean():
    images, labels = taught(method := SimpleCIL(), backbone := Fixed())
    features = backbone(images)
    means = [features[labels == label].mean(dim=0) for label in range(4)]
    expected = torch.stack([F.cosine_similarity(features, mean[None]) for mean in means], dim=1)
    torch.testing.assert_close(method(images), expected)


@pytest.mark.parametrize("width", [0, 70])
def test_ranpac_solves_the_ridge_regression_of_all_tasks_together(width):
    with patch("rp2f.methods.ranpac.best_ridge", return_value=100.0):
        images, labels = taught(method := RanPAC(width), backbone := Fixed())
    wide = backbone(images).double()
    wide = (wide @ method.ridge.read()["projection"].double()).relu() if width else wide
    gram = wide.T @ wide + 100 * torch.eye(wide.shape[1])
    expected = wide @ torch.linalg.solve(gram, wide.T @ F.one_hot(labels).double())
    torch.testing.assert_close(method(images), expected.float(), atol=1e-3, rtol=0)


def test_ranpac_adapts_on_the_first_task_alone(weights):
    photos = album("photos", ant=12, bee=12, cat=12, dog=12)
    options = ["--config=ranpac.yaml", "--method.width=64", "--method.lr=0.004"]
    command = fit(weights, photos, "run", *options)
    succeed(*command, "--data.tasks=2", "--stop_after_task=1")
    first = torch.load(weights)["blocks.5.mlp.fc1.weight"] + change("run")
    succeed(*command, "--data.tasks=2")
    torch.testing.assert_close(weight("run"), first.float())


def test_cofima_fuses_by_the_last_two_fishers_and_aligns_a_copy_of_the_heads():
    method, lessons = CoFiMA(), [random_lesson(task, batch_size=24) for task in range(2)]
    method.build(Perceptron().eval())
    layer, fishers, trained = method.extractor.layers[1], [], []
    for lesson in lessons:
        method.grow([2], (8, 8))
        method.begin_task(lesson)
        layer.weight.data += 0.01 * torch.randn_like(layer.weight)
        logits = method.heads[lesson.task](method.extractor(lesson.normalise(lesson.images)))
        [gradient] = torch.autograd.grad(F.cross_entropy(logits, lesson.labels), layer.weight)
        fishers.append(gradient.double().square().clamp(max=1e-4))
        trained.append(deepcopy(layer.weight.data))
        heads = snapshot(method.heads)
        method.end_task(lesson)
    old, new = 0.6 * fishers[0], 0.4 * fishers[1]
    expected = (old * trained[0] + new * trained[1]) / (old + new)
    torch.testing.assert_close(layer.weight.data, expected.float(), atol=1e-3, rtol=0)
    assert (expected - trained[1]).abs().max() > 0.01
    torch.testing.assert_close(snapshot(method.heads), heads, atol=0, rtol=0)

    method.gaussians.write({"means": torch.eye(12)[:4] * 5, "roots": torch.eye(12).repeat(4, 1, 1)})
    method._align()
    assert method.aligned(torch.eye(12)[:4] * 5).argmax(dim=1).tolist() == [0, 1, 2, 3]
