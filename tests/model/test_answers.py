"""`--reject`, `--top_k` and the page of mistakes."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from harness import TESTS, predicted, refused, succeed
from photo_sets import TRUST, album, edit, fit, load, photo, unseen
from rp2f.model.evaluator import Evaluator
from rp2f.reports.mistakes import mistakes_page
from rp2f.results.metrics import Answer

KNOWN = ("ant", "bee", "cat")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    succeed(*fit(album(folder / "photos", **dict.fromkeys(KNOWN, 60)), folder / "run"))
    return folder / "run"


def test_the_rejected_share_stays_true_as_the_model_learns(run):
    model, kinds = load(run), [*KNOWN]
    for more in (["dog"], [*"pqrstuvw"]):
        model = model.learn({kind: [photo(kind, n) for n in range(30)] for kind in more})
        kinds += more
        own = model.predict(unseen(*kinds, count=100), reject=0.2)
        assert np.mean([answer.label is None for answer in own]) == pytest.approx(0.2, abs=0.07)
    strange = model.predict(unseen("x", "y", "z", count=100), reject=0.2)
    truths = [1] * len(own) + [0] * len(strange)
    assert roc_auc_score(truths, [answer.familiarity for answer in own + strange]) > 0.65


def test_the_share_holds_for_training_photos_that_are_near_copies_with_or_without_a_test_folder():
    for kind in KNOWN:
        (folder := Path("photos/train", kind)).mkdir(parents=True)
        for number in range(30):
            copy = 0.9 * photo(kind, number % 10) + 0.1 * photo(kind, 100 + number)
            Image.fromarray(np.uint8(copy)).save(folder / f"{number}.png")
    album("photos/test", **dict.fromkeys(KNOWN, range(200, 224)))
    shares = []
    for root in ("photos", "photos/train"):
        succeed(*fit(root, run := f"run {len(shares)}"))
        answers = load(run).predict(unseen(*KNOWN, count=100), reject=0.1)
        shares.append(np.mean([answer.label is None for answer in answers]))
    assert shares == pytest.approx([0.1, 0.1], abs=0.06)


def test_predict_adds_its_columns_after_the_four(run):
    album("new", ant=range(70, 80), gnu=10)
    plain = predicted(run, "new", *TRUST)
    rows = predicted(run, "new", *TRUST, "--top_k", 4, "--reject", 0.3)
    more = [f"{column}_{rank}" for rank in (2, 3, 4) for column in ("label", "confidence")]
    assert [*rows[0]] == [*plain[0], *more, "familiarity"]
    for row, usual in zip(rows, plain, strict=True):
        assert {usual["label"], row["label_2"], row["label_3"]} == {*KNOWN}
        assert (row["label"] or usual["label"], row["label_4"]) == (usual["label"], "")
        shares = [float(row[key]) for key in ("confidence", "confidence_2", "confidence_3")]
        assert (shares, sum(shares)) == (sorted(shares)[::-1], pytest.approx(1, abs=1e-3))
    rejected, labelled = (
        [float(row["familiarity"]) for row in rows if bool(row["label"]) == has] for has in (0, 1)
    )
    assert max(rejected) < min(labelled)


def test_what_cannot_reject_says_why(run, finished, images):
    for model, share, words in [
        (run, 1, "below 1"),
        (finished("lwf"), 0.1, "--readouts '[fitted]'"),
        (TESTS / "stored" / "format-1-default", 0.1, "kept none"),
    ]:
        command = ["predict", "--ckpt_path", model, "--images", images, *TRUST]
        assert words in refused(*command, "--reject", share)


def test_the_onnx_file_rejects_as_predict_does(finished, images):
    onnxruntime = pytest.importorskip("onnxruntime")
    succeed(*edit(finished(), "v2", "--remove", "bee"))
    succeed("export", "--ckpt_path", "v2", "--output", "m.onnx", "--reject", 0.3)
    rows = predicted(Path("v2"), images / "test", "--reject", 0.3)
    pixels = np.stack([Image.open(row["path"]) for row in rows]).transpose(0, 3, 1, 2) / 255
    session = onnxruntime.InferenceSession("m.onnx")
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["threshold"])
    shares, familiar = session.run(["probabilities", "familiarity"], {"images": np.float32(pixels)})
    for key, found in (("confidence", shares.max(1)), ("familiarity", familiar)):
        assert found == pytest.approx([float(row[key]) for row in rows], abs=1e-3)
    assert [*(familiar < threshold)] == [not row["label"] for row in rows]


def test_the_limit_of_an_onnx_file_counts_the_heads(run, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr("rp2f.model.onnx_file._PROTOBUF_LIMIT", 4 * 40 * 192 + 100)
    assert "2 GiB" in refused("export", "--ckpt_path", run, "--output", "m.onnx", *TRUST)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.rows, self.in_row = set(), [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]
        if tag == "tr":
            self.rows, self.in_row = [*self.rows, []], True

    def handle_endtag(self, tag):
        self.in_row &= tag != "tr"

    def handle_data(self, data):
        if self.in_row and data.strip():
            self.rows[-1].append(data)


def test_the_page_counts_what_predict_answers_and_keeps_names_as_text(run):
    name = '<script>alert("x")<img src=y>'
    succeed(*edit(run, "v2", "--rename", "ant", name))
    album("new", **dict.fromkeys(KNOWN, range(100, 160)))
    command = ["test", "--ckpt_path", "v2", "--data.root", "new", *TRUST]
    out = succeed(*command, "--output", "report.html", "--top_k", 2).out
    page = Page(Path("report.html").read_text(encoding="utf-8"))
    rows = predicted(Path("v2"), "new", *TRUST, "--top_k", 2)
    truths = [Path(row["path"]).parent.name.replace("ant", name) for row in rows]
    labels, names = [row["label"] for row in rows], [name, "bee", "cat"]
    scores = (
        f(truths, labels, labels=names, average=None) for f in (recall_score, precision_score)
    )
    for own, recall, precision in zip(names, *scores, strict=True):
        assert [own, "60", f"{recall:.1%}", f"{precision:.1%}"] in page.rows
    top = np.mean([t in (r["label"], r["label_2"]) for t, r in zip(truths, rows, strict=True)])
    assert f"Top-2 accuracy: {top:.1%}" in out
    assert len(page.sources) == sum(map(str.__ne__, truths, labels)) > 0
    assert all(source.startswith("data:image/jpeg") for source in page.sources)
    assert "script" not in page.tags


def test_the_page_stays_small_with_a_thousand_classes():
    labels = np.random.default_rng(0).integers(1000, size=5000).tolist()
    answers = [Answer(0, row, row % 1000, label, 0.5, 2) for row, label in enumerate(labels)]
    names, image = [f"class {n}" for n in range(1000)], Image.new("RGB", (8, 8))
    text = mistakes_page(names, answers, lambda _: ("a.png", image), 1, [])
    assert len(text) < 500_000
    assert max(map(len, Page(text).rows)) <= 31


def test_a_test_photo_that_goes_during_a_large_run_is_not_scored(monkeypatch):
    monkeypatch.setattr("rp2f.index.image_set.MAX_RESIDENT_BYTES", 1000)
    album("photos/train", ant=9, bee=9)
    album("photos/test", ant=range(50, 90), bee=range(50, 90))
    features = Evaluator.features

    def after_a_loss(evaluator, model, keys):
        unknown = ~torch.isin(evaluator.images.keys, model.statistics.keys)
        Path(evaluator.images.take(unknown).names[0]).unlink()
        return features(evaluator, model, keys)

    monkeypatch.setattr(Evaluator, "features", after_a_loss)
    out = succeed(*fit("photos", "run", "--data.skip_broken=true")).out
    assert "of 79 test images" in out


def test_a_second_readout_is_reported_too():
    both = "--readouts=[fitted, native]"
    assert "With the native read-out" in succeed(*fit(album("a", ant=20, bee=20), "run", both)).out
