"""The Python interface."""

from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import rp2f as package
from albums import FIXED, album, assert_same_model, load, photo, unseen
from harness import finish, python


def arrays(**counts):
    return {kind: [photo(kind, n) for n in range(count)] for kind, count in counts.items()}


@pytest.fixture(scope="module")
def model():
    return package.fit(arrays(ant=30, bee=30), **FIXED, data={"holdout": 0})


def test_every_form_of_photos_gives_the_same_model_and_nothing_is_printed(model, capfd):
    root, before = album("new", bee=range(30, 34), cat=6), model.predict(unseen("cat"))
    files = {name: sorted(root.glob(f"{name}/*")) for name in ("bee", "cat")}
    rows = "".join(f"{file},{name}\n" for name in files for file in files[name])
    Path("labels.csv").write_text(f"path,label\n{rows}")
    folder = ImageFolder(root)
    forms = [
        "labels.csv",
        files,
        {name: root / name for name in files},
        {name: [file.read_bytes() for file in own] for name, own in files.items()},
        {name: map(Image.open, own) for name, own in files.items()},
        {"bee": [photo("bee", n) for n in range(30, 34)]} | arrays(cat=6),
        folder,
        ConcatDataset([Subset(folder, range(3)), Subset(folder, range(3, 10))]),
    ]
    expected = model.learn(root)
    assert expected.catalogue.counts() == {"ant": 30, "bee": 34, "cat": 6}
    for form in forms:
        assert_same_model(model.learn(form), expected)
    assert_same_model(expected.learn(arrays(cat=6)), expected)
    assert_same_model(
        package.fit(arrays(ant=30, bee=34, cat=6), **FIXED, data={"holdout": 0}), expected
    )
    assert model.predict(unseen("cat")) == before
    assert capfd.readouterr() == ("", "")
    assert sorted(path.name for path in Path().iterdir()) == ["labels.csv", "new"]


def test_a_dataset_without_names_has_numbered_classes():
    images = torch.stack([torch.tensor(x).permute(2, 0, 1) / 255 for x in unseen("ant", "bee")])
    fitted = package.fit(TensorDataset(images, torch.arange(30) // 15), **FIXED)
    assert fitted.classes == ["0", "1"]
    assert fitted.predict(images[-1])[0].label == "1"


def test_keywords_and_a_method_that_trains(model):
    held = model.learn(arrays(cat=20), data={"holdout": 0.99})
    assert held.catalogue.counts()["cat"] == 5
    tuned = package.fit(arrays(ant=9, bee=9), method="RP2F", **FIXED)
    more = tuned.learn(arrays(cat=9, dog=9))
    assert more.tasks == [["ant", "bee"], ["cat", "dog"]]
    assert not more.method.extractor.weight.equal(tuned.method.extractor.weight)


def test_what_is_left_out_is_a_warning_and_bad_input_an_error(model):
    with pytest.warns(UserWarning, match="image 1 of 'cat' as 'cat', image 2 of 'dog'"):
        model.learn(arrays(cat=3) | {"dog": [photo("dog", 0), photo("cat", 0)]})
    for photos, words in [
        ({"cat": []}, "no training images of the class 'cat'"),
        ({"cat": [b"junk"]}, "image 1 of 'cat'"),
        ({"cat": ["absent.png"]}, "absent.png"),
        ({None: unseen("cat")}, "A label is a name"),
        (unseen("cat"), "not list"),
        ({}, "no photos"),
    ]:
        with pytest.raises(package.InputError, match=words):
            model.learn(photos)


def test_a_saved_model_learns_without_lightning(finished):
    code = (
        f"import sys, numpy, rp2f; model = rp2f.load({str(finished())!r}); "
        "model.learn({'owl': numpy.zeros((8, 8, 3), 'uint8')}).save('owl.ckpt'); "
        "assert 'lightning' not in sys.modules"
    )
    assert (outcome := finish(python("-c", code))).status == 0, outcome.err
    assert load("owl.ckpt").classes[-1] == "owl"
