"""timm and torchvision backbones, with random weights in place of their downloads."""

import re
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import yaml
from PIL import Image

from awkward_images import COLOUR
from harness import (
    CLASSES,
    checkpoint_of,
    copy_classes,
    predicted,
    refused,
    results,
    saved,
    succeed,
)
from photo_sets import album
from rp2f import load
from rp2f.config.options import Pooling
from rp2f.images.decoding import prepare
from rp2f.images.preprocessing import Preprocessing
from rp2f.methods import EFT, FAS
from rp2f.model.predictor import Predictor
from rp2f.networks import Pretrained
from rp2f.networks.libraries import Timm
from rp2f.storage.config_files import shipped_configs

VIT = "test_vit.r160_in1k"


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def fail(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr("socket.getaddrinfo", fail)
    monkeypatch.setattr("socket.socket.connect", fail)


def fit(root, *more):
    return ["fit", "--config", "folders.yaml", "--data.root", root, "--run_dir", "v1", *more]


@pytest.mark.parametrize(
    ("name", "create", "last", "crop"),
    [
        (f"timm/{VIT}", lambda: timm.create_model(VIT), "head", 0.95),
        ("torchvision/shufflenet_v2_x0_5", torchvision.models.shufflenet_v2_x0_5, "fc", 0.875),
    ],
)
def test_the_features_are_what_the_classifiers_last_layer_saw(name, create, last, crop):
    classifier = create().eval()
    torch.save(classifier.state_dict(), "weights.pth")
    backbone = Pretrained(name, "weights.pth").eval()
    backbone.load_pretrained()
    images = torch.randn(2, 3, *backbone.preprocessing.size)
    layer = classifier.get_submodule(last)
    torch.testing.assert_close(layer(backbone(images)), classifier(images))
    assert (backbone.features, backbone.preprocessing.crop) == (layer.in_features, crop)


def test_a_model_needs_its_pretrained_weights_only_once(images, tmp_path):
    original = timm.create_model("test_resnet").state_dict()
    torch.save(original, "weights.pth")
    old = copy_classes(images, tmp_path / "old", CLASSES[:2])
    succeed(*fit(old, "--backbone.name=timm/test_resnet@32", "--backbone.weights=weights.pth"))
    Path("weights.pth").unlink()
    new = copy_classes(images, tmp_path / "new", CLASSES[2:4])
    succeed(
        "learn", "--ckpt_path", checkpoint_of(Path("v1")), "--data.root", new, "--run_dir", "v2"
    )
    assert {row["label"] for row in predicted(Path("v2"), images / "test")} == set(CLASSES[:4])
    state = saved(Path("v2"))
    assert state["rp2f"]["model"]["preprocessing"]["size"] == (32, 32)
    stem = state["state_dict"]["method.extractor.network.conv1.0.weight"]
    assert torch.equal(stem, original["conv1.0.weight"])


@pytest.mark.parametrize("frozen", [True, False])
def test_training_leaves_batch_norm_alone_unless_asked(images, frozen):
    original = timm.create_model("test_resnet").state_dict()
    torch.save(original, "weights.pth")
    options = ["--backbone.name", "timm/test_resnet", "--backbone.weights", "weights.pth"]
    options += ["--method", "RP2F", "--data.tasks", "[[ant, bee], [cat, dog]]"]
    options += [] if frozen else ["--backbone.freeze_batch_norm", "false"]
    succeed(*fit(images, *options, "--data.image_size", 32, "--trainer.max_epochs", 1))
    state = saved(Path("v1"))["state_dict"]
    kept = {
        name: torch.equal(state[f"method.extractor.network.{name}"], original[name])
        for name in ("bn1.running_var", "bn1.weight", "conv1.0.weight")
    }
    assert kept == {"bn1.running_var": frozen, "bn1.weight": frozen, "conv1.0.weight": False}


@pytest.mark.parametrize("method", [EFT, FAS])
def test_a_method_that_rebuilds_the_backbone_keeps_its_pretrained_features(method):
    original, method = timm.create_model("test_resnet").eval(), method()
    torch.save(original.state_dict(), "weights.pth")
    method.build(Pretrained("timm/test_resnet", "weights.pth"))
    method.load_pretrained()
    original.reset_classifier(0)
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(method.eval().extractor(images), original(images), atol=1e-4, rtol=0)


def test_rp2f_fuses_a_vision_transformer(images):
    original = timm.create_model(VIT).state_dict()
    torch.save(original, "weights.pth")
    options = ["--backbone.name", f"timm/{VIT}", "--backbone.weights", "weights.pth"]
    options += ["--method", "RP2F", "--data.tasks", "[[ant, bee], [cat, dog]]"]
    succeed(*fit(images, *options, "--trainer.max_epochs", 1))
    assert results(Path("v1"))["class_il"]["acc"] > 90
    state, name = saved(Path("v1"))["state_dict"], "blocks.0.attn.qkv.weight"
    fused, learnt = (state[f"method.{part}.network.{name}"] for part in ("extractor", "learner"))
    assert not torch.equal(fused, learnt)
    assert not torch.equal(fused, original[name])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--backbone.name resnet18", "must begin with timm/ or torchvision/"),
        ("--backbone.name timm/resnet18.a1_in1", "Did you mean timm/resnet18.a1_in1k?"),
        ("--backbone probes.Perceptron", "cannot take images of 32x32"),
        (f"--backbone.name timm/{VIT}@big", "a number of pixels must follow the @"),
        (f"--backbone.name timm/{VIT} --backbone.weights absent.pth", "no file absent.pth"),
        (f"--backbone.name timm/{VIT} --backbone.weights other.pth", "does not hold the weights"),
        ("--backbone.name torchvision/shufflenet_v2_x0_5", "pass a copy of them as --backbone"),
    ],
)
def test_bad_backbones_are_named(images, monkeypatch, options, words):
    monkeypatch.setenv("TORCH_HOME", "empty")
    torch.save({"weight": torch.zeros(1)}, "other.pth")
    assert words in refused(*fit(images, "--data.image_size", 32, *options.split()))
    assert not Path("v1").exists()


def test_timms_intermediate_maps_follow_the_features_on_request():
    network, images = Pretrained("timm/test_resnet").eval(), torch.rand(2, 3, 160, 160)
    *_, earlier, _ = network.network.forward_intermediates(images, intermediates_only=True)
    expected = torch.cat([network(images), earlier.mean(dim=(2, 3))], dim=1)
    torch.testing.assert_close(network.forward_with({}, images, Pooling([1])), expected)
    assert not network.grids


def test_a_vit_gives_the_mean_patch_of_chosen_blocks_at_unit_length():
    backbone, images = Pretrained(f"timm/{VIT}@32").eval(), torch.rand(2, 3, 32, 32)
    vit, outputs = backbone.network, []
    for block in vit.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(vit.norm(tokens)))
    parts = [backbone(images), outputs[-3][:, 1:].mean(dim=1), outputs[-1][:, 1:].mean(dim=1)]
    expected = torch.cat([part / part.norm(dim=1, keepdim=True) for part in parts], dim=1)
    found = backbone.forward_with({}, images, Pooling([1, 0, 1], unit_length=True))
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
def test_opencv_runs_a_model_as_predict_does():
    cv2 = pytest.importorskip("cv2")
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    options = ["--backbone.name", "timm/test_resnet", "--backbone.weights", "weights.pth"]
    many = album("many", **{f"class {number}": 2 for number in range(70)})  # no constant is folded
    succeed(*fit(many, *options, "--data.image_size", 32))
    succeed("export", "--ckpt_path", "v1", "--output", "m.onnx", "--reject", 0.3)
    pixels, network = torch.rand(3, 3, 32, 32), cv2.dnn.readNetFromONNX("m.onnx")
    network.setInput(pixels.numpy())
    expected = Predictor(load("v1"), None, 0.3)(pixels)
    for found, own in zip(network.forward(["probabilities", "familiarity"]), expected, strict=True):
        torch.testing.assert_close(torch.tensor(found).flatten(), own.flatten(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_a_picture_is_prepared_as_timm_prepares_it(mode):
    picture, mean = Image.fromarray(COLOUR).resize((300, 180)), (0.2, 0.5, 0.9)
    options = {"interpolation": "bicubic", "crop_pct": 0.8, "crop_mode": mode, "mean": mean}
    expected = timm.data.create_transform(64, **options, normalize=False)(picture)
    found = prepare(picture, Preprocessing((64, 64), 0.8, mean=mean, crop_mode=mode)).pixels
    assert (torch.tensor(found).permute(2, 0, 1) - expected.float()).abs().mean() < 1.5


def test_a_vit_takes_any_size_that_its_patches_divide(images):
    original = timm.create_model(VIT, num_classes=0).eval()
    torch.save(original.state_dict(), "weights.pth")
    options = ["--backbone.name", f"timm/{VIT}", "--backbone.weights", "weights.pth"]
    assert Pretrained(f"timm/{VIT}@43").preprocessing.size == (48, 48)
    succeed(*fit(images, *options, "--data.image_size", 48, "--config=frozen.yaml"))
    free = timm.create_model(VIT, num_classes=0, dynamic_img_size=True).eval()
    free.load_state_dict(original.state_dict())
    pixels = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(load("v1").method.extractor(pixels), free(pixels))


def test_training_all_of_a_vit_leaves_its_patch_embedding_alone(images):
    torch.save(was := timm.create_model(VIT, num_classes=0).state_dict(), "weights.pth")
    options = ["--backbone.name", f"timm/{VIT}", "--backbone.weights", "weights.pth"]
    short = ["--trainer.limit_train_batches", 1, "--optimizer.lr", 0.01]
    succeed(*fit(images, *options, "--config", "finetune.yaml", *short))
    now = load("v1").method.extractor.network.state_dict()
    kept = {name for name in was if was[name].equal(now[name])}
    assert {"patch_embed.proj.weight"} == kept & {
        "patch_embed.proj.weight",
        "blocks.0.mlp.fc1.weight",
    }


FAMILIES = ["mnasnet0_5", "densenet121", "resnet18", "swin_t", "vit_b_32", "regnet_y_400mf"]
FAMILIES += ["mobilenet_v3_small", "efficientnet_b0", "convnext_tiny", "shufflenet_v2_x0_5"]


@pytest.mark.parametrize(
    "name", [FAMILIES[0], *(pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES[1:])]
)
def test_torchvisions_own_files_load_and_give_maps_of_several_depths(name):
    """Those of DenseNet have dots in their layers' names, and the older ones count no batches."""
    state = torchvision.models.get_model(name).state_dict()
    dotted = {
        re.sub(r"(layer\d+\.\w+)([12])\.", r"\1.\2.", k) if "dense" in k else k: v
        for k, v in state.items()
    }
    torch.save({k: v for k, v in dotted.items() if "num_batches" not in k}, "weights.pth")
    backbone = Pretrained(f"torchvision/{name}", "weights.pth", freeze_batch_norm=False).eval()
    backbone.set_image_size(64)
    backbone.load_pretrained()
    loaded = backbone.network.state_dict()
    assert all(loaded[key].equal(state[key]) for key in loaded if "pos_embedding" not in key)
    features, maps = backbone.forward_intermediates(pixels := torch.randn(1, 3, 64, 64))
    torch.testing.assert_close(features, backbone(pixels))
    assert len(maps) >= 3
    assert maps[-1].shape[2:] == ((2, 2) if "vit" in name else (4, 4))


def test_the_default_backbone_is_downloaded_at_a_fixed_commit(monkeypatch):
    def download(repo_id, filename, revision=None, **options):
        raise OSError(f"asked for {repo_id} at {revision}")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)
    name = yaml.safe_load(shipped_configs()["folders.yaml"].read_text())["backbone"]["init_args"]
    with pytest.raises(OSError, match=r"dinov2\.lvd142m at [0-9a-f]{40}"):
        Timm(name["name"].removeprefix("timm/").partition("@")[0]).weights(None)
