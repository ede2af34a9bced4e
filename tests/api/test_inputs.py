"""The Python interface."""

from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import rp2f as package
from harness import finish, python
from photo_sets import FIXED, album, arrays, assert_same_model, load, photo, unseen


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
    ]
    expected = model.learn(root)
    assert expected.registry.counts() == {"ant": 30, "bee": 34, "cat": 6}
    for form in forms:
        assert_same_model(model.learn(form), expected)
    # Decoded images have no file's digest, so other photos are kept to measure the threshold on.
    decoded = model.learn({"bee": [photo("bee", n) for n in range(30, 34)]} | arrays(cat=6))
    assert_same_model(decoded, expected, reject=0)
    for form in (folder, ConcatDataset([Subset(folder, range(3)), Subset(folder, range(3, 10))])):
        assert_same_model(model.learn(form), decoded)
    assert_same_model(expected.learn(arrays(cat=6)), expected)
    assert_same_model(
        package.fit(arrays(ant=30, bee=34, cat=6), **FIXED, data={"holdout": 0}), decoded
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
    assert held.registry.counts()["cat"] == 20
    assert (held.index.labels[held.index.trainable] == held.classes.index("cat")).sum() == 5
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


def test_all_that_is_left_out_is_a_warning(model):
    album("new", cat=2)
    Path("new/cat/raw.cr3").write_bytes(b"from a camera")
    Path("labels.csv").write_text("path,label\nnew/cat/cat0.png,cat\nnew/cat/cat1.png,\n")
    for photos, words in [
        ("new", r"1 non-image file: 1 \.cr3"),
        ("labels.csv", "1 row without a label"),
        ({"cat": [photo("cat", 0)] * 3}, "2 duplicates"),
    ]:
        for options in ({}, {"variant": "through the command"}):
            with pytest.warns(UserWarning, match=words):
                model.learn(photos, **options)


def frames_in_one_buffer(kind):
    buffer = photo(kind, 0)
    for number in range(12):
        buffer[:] = photo(kind, number)
        yield buffer


class Camera(IterableDataset):
    def __iter__(self):
        return ((torch.from_numpy(x).permute(2, 0, 1), "cat") for x in frames_in_one_buffer("cat"))


def test_frames_that_share_a_buffer_are_photos_of_their_own(model):
    expected = model.learn(arrays(cat=12))
    assert_same_model(model.learn({"cat": frames_in_one_buffer("cat")}), expected)
    assert_same_model(model.learn(Camera()), expected)


def test_an_unloaded_image_is_the_file_that_was_opened(model):
    frames = []
    for kind in ("ant", "bee"):
        Image.fromarray(photo(kind, 0)).save("next.png")
        frames.append(Image.open(Path("next.png").replace("frame.png")))
    assert model.predict(frames) == model.predict([photo("ant", 0), photo("bee", 0)])
    assert model.learn({"ant": frames[:1]}).registry.counts() == model.registry.counts()
    with Image.open("frame.png") as closed:
        pass
    with pytest.raises(package.InputError, match="closed before it was read"):
        model.predict(closed)


def test_a_target_transform_must_leave_the_numbers_alone_or_give_names(model):
    root = album("new", cat=3, dog=3)
    swapped = ImageFolder(root, target_transform=lambda number: 1 - number)
    with pytest.raises(package.InputError, match="target_transform changes"):
        model.learn(Subset(swapped, range(6)))
    for transform in (torch.tensor, ["cat", "dog"].__getitem__):
        learnt = model.learn(ImageFolder(root, target_transform=transform))
        assert_same_model(learnt, model.learn(root))
