"""One page, without scripts or other files, that shows where a model is wrong."""

import io
import math
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import PurePath
from typing import Any

import numpy as np
from PIL import Image

from rp2f.errors import counted
from rp2f.results.metrics import Answer, each_class, top_accuracy

_MOST_IN_MATRIX = 30
_MOST_PAIRS = 20
_MOST_THUMBNAILS = 48
_OVERVIEW_CELLS = 250

Pairs = Counter[tuple[int, int]]

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>rp2f test</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem;
  color: #111; background: #fff; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 .2rem }
p, li { color: #555; margin: .2rem 0 .8rem }
.box { overflow: auto; max-height: 36rem; width: fit-content; max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; white-space: nowrap }
.name { text-align: left; white-space: normal; min-width: 9rem; max-width: 22rem }
thead th { position: sticky; top: 0; background: #eee }
tbody tr { border-bottom: 1px solid #eee }
.matrix { overflow-x: auto; font-size: 13px }
.matrix td { min-width: 1.7rem; padding: .1rem 0; text-align: center; border: 1px solid #eee }
.matrix th { font-weight: normal; padding: .1rem .4rem; position: static; background: none }
.matrix th bdi { display: block; max-inline-size: 12rem; overflow: hidden; text-overflow: ellipsis }
.matrix thead th { vertical-align: bottom; padding: .4rem 0 }
.matrix thead bdi { writing-mode: vertical-rl; rotate: 180deg; margin: auto; text-align: left }
.overview { width: min(100%, 500px); border: 1px solid #ccc; image-rendering: pixelated }
.photos { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)); gap: 1rem }
figure { margin: 0; font-size: 13px; line-height: 1.3 }
figure img { width: 100% }
small { color: #777 }
</style>"""


def mistakes_page(
    classes: Sequence[str],
    answers: Sequence[Answer],
    picture: Callable[[Answer], tuple[str, Image.Image]],
    top_k: int,
    notes: Sequence[str],
) -> str:
    """`picture` gives an image's name, and the pixels that the model saw."""
    names = [f'<bdi title="{escape(name)}">{escape(name)}</bdi>' for name in classes]
    pairs = Counter((answer.truth, answer.label) for answer in answers)
    wrong = [answer for answer in answers if answer.truth != answer.label]
    top = f" Top-{top_k} accuracy: {top_accuracy(answers, top_k):.1f}%." if top_k > 1 else ""
    parts = [
        _HEAD,
        f"<h1>Accuracy {top_accuracy(answers, 1):.1f}%</h1>",
        f"<p>Among all {len(classes):,} classes, on {counted(len(answers), 'image')} that the "
        f"model has not learnt, with {counted(len(wrong), 'mistake')}.{top}</p>",
        "<ul>" * bool(notes)
        + "".join(f"<li>{escape(n)}</li>" for n in notes)
        + "</ul>" * bool(notes),
        *_each_class(names, [*each_class(classes, answers).values()]),
        *(_confused(names, pairs) if wrong else ()),
        *_matrix(names, pairs),
        *(_thumbnails(names, wrong, picture) if wrong else ()),
    ]
    return "\n".join([*parts, "</html>\n"])


def _each_class(names: Sequence[str], scores: Sequence[dict[str, Any]]) -> Iterable[str]:
    def recall(label: int) -> float:
        return scores[label]["recall"] if scores[label]["images"] else math.inf

    def cells(own: dict[str, Any]) -> list[str]:
        shares = (own["recall"], own["precision"])
        return [
            f"{own['images']:,}",
            *("\N{EN DASH}" if s is None else f"{s:.1f}%" for s in shares),
        ]

    yield "<h2>Each class</h2>"
    yield (
        "<p>The weakest come first. Recall is the share of a class's images that got its label. "
        "Precision is the share of the images with that label that are of the class.</p>"
    )
    rows = ([names[c], *cells(scores[c])] for c in sorted(range(len(names)), key=recall))
    yield _table(["Class", "Images", "Recall", "Precision"], rows, names=1)


def _confused(names: Sequence[str], pairs: Pairs) -> Iterable[str]:
    images = _images_by_class(pairs)
    rows = (
        [names[truth], names[label], f"{count:,}", f"{count / images[truth]:.1%}"]
        for (truth, label), count in _mistakes(pairs)[:_MOST_PAIRS]
    )
    yield "<h2>The most confused pairs</h2>"
    yield _table(["Class", "Taken for", "Images", "Share of the class"], rows, names=2)


def _matrix(names: Sequence[str], pairs: Pairs) -> Iterable[str]:
    yield "<h2>Confusion matrix</h2>"
    yield "<p>Rows are the true classes, and columns the model's answers.</p>"
    shown, images = [*range(len(names))], _images_by_class(pairs)
    if len(names) > _MOST_IN_MATRIX:
        worst = dict.fromkeys(label for pair, _ in _mistakes(pairs) for label in pair)
        shown = sorted([*worst][:_MOST_IN_MATRIX])
        yield from _overview(len(names), pairs)
        if not shown:
            return
        yield f"<p>The {len(shown)} classes of the most confused pairs:</p>"

    def cell(truth: int, label: int) -> str:
        if not (count := pairs[truth, label]):
            return "<td></td>"
        colour, share = "70 150 230" if truth == label else "240 90 60", count / images[truth]
        return f'<td style="background: rgb({colour} / {0.15 + 0.7 * share:.2f})">{count}</td>'

    yield '<div class="matrix"><table><thead><tr><th></th>'
    yield "".join(f"<th>{names[label]}</th>" for label in shown) + "</tr></thead><tbody>"
    for truth in shown:
        yield f"<tr><th>{names[truth]}</th>{''.join(cell(truth, c) for c in shown)}</tr>"
    yield "</tbody></table></div>"


def _overview(classes: int, pairs: Pairs) -> Iterable[str]:
    """Each cell shows the largest share in its block, so that no pair fades among many classes."""
    step, images = -(-classes // _OVERVIEW_CELLS), _images_by_class(pairs)
    right, wrong = np.zeros((2, *[-(-classes // step)] * 2))
    for (truth, label), count in pairs.items():
        own, at = right if truth == label else wrong, (truth // step, label // step)
        own[at] = max(own[at], 0.3 + 0.7 * count / images[truth])
    inks = np.where((wrong > right / 2)[..., None], (35, 205, 235), (215, 135, 45))
    pixels = 255 - inks * np.where(wrong > right / 2, wrong, right)[..., None]
    source = _embedded(Image.fromarray(pixels.astype(np.uint8)), "png")
    yield f'<img class="overview" src="{source}" alt="The confusion matrix of all classes">'
    cell = f", {step} to a row" if step > 1 else ""
    yield f"<p>All classes in the model's order{cell}. Blue is right, and red is wrong.</p>"


def _thumbnails(
    names: Sequence[str],
    wrong: Sequence[Answer],
    picture: Callable[[Answer], tuple[str, Image.Image]],
) -> Iterable[str]:
    yield "<h2>The most confident mistakes</h2>"
    yield '<p>As the model saw them. Wrong labels often show up here.</p><div class="photos">'
    for answer in sorted(wrong, key=lambda answer: -answer.confidence)[:_MOST_THUMBNAILS]:
        file, image = picture(answer)
        image.thumbnail((192, 192))
        yield (
            f'<figure><img src="{_embedded(image, "jpeg")}" alt=""><figcaption>'
            f"<b>{names[answer.truth]}</b> taken for <b>{names[answer.label]}</b>, "
            f"{answer.confidence:.0%} sure<br><small>{escape(_last_parts(file))}</small>"
            "</figcaption></figure>"
        )
    yield "</div>"


def _last_parts(file: str) -> str:
    return "/".join(PurePath(file).parts[-2:])


def _mistakes(pairs: Pairs) -> list[tuple[tuple[int, int], int]]:
    return [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]


def _images_by_class(pairs: Pairs) -> Counter[int]:
    return Counter(truth for truth, _ in pairs.elements())


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]], names: int) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        starts = [f'{tag} class="name"'] * names + [tag] * len(cells)
        return (
            f"<tr>{''.join(f'<{s}>{c}</{tag}>' for s, c in zip(starts, cells, strict=False))}</tr>"
        )

    body = "\n".join(row(cells, "td") for cells in rows)
    head = row(heading, "th")
    return f'<div class="box"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _embedded(image: Image.Image, kind: str) -> str:
    image.save(content := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{b64encode(content.getvalue()).decode()}"
