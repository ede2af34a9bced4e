"""The page of `rp2f test`, which shows where a model is wrong."""

import io
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import PurePath

import numpy as np
from PIL import Image

from rp2f.reports.page import render
from rp2f.results.metrics import Answer, per_class_scores, top_accuracy

_MAX_MATRIX_CLASSES = 30
_MAX_THUMBNAILS = 48
_MAX_OVERVIEW_SIDE = 250


def mistakes_page(
    classes: Sequence[str],
    answers: Sequence[Answer],
    picture: Callable[[Answer], tuple[str, Image.Image]],
    top_k: int,
    notes: Sequence[str],
) -> str:
    """Return the page. `picture` returns an image's file name and the pixels that the model saw."""
    scores = [*per_class_scores(classes, answers).values()]
    recalls = [score["recall"] if score["images"] else math.inf for score in scores]
    counts = Counter((answer.truth, answer.label) for answer in answers)
    shares = {pair: count / scores[pair[0]]["images"] for pair, count in counts.items()}
    wrong = [answer for answer in answers if answer.truth != answer.label]
    mistakes = Counter((answer.truth, answer.label) for answer in wrong)
    most_confused = [*dict.fromkeys(chain(*(pair for pair, _ in mistakes.most_common())))]
    shows_all = len(classes) <= _MAX_MATRIX_CLASSES
    step = math.ceil(len(classes) / _MAX_OVERVIEW_SIDE)
    thumbnails = []
    for answer in sorted(wrong, key=lambda answer: -answer.confidence)[:_MAX_THUMBNAILS]:
        file, image = picture(answer)
        image.thumbnail((192, 192))
        thumbnails.append((answer, "/".join(PurePath(file).parts[-2:]), _encode(image, "jpeg")))
    return render(
        "mistakes.html",
        classes=classes,
        accuracy=partial(top_accuracy, answers),
        top_k=top_k,
        notes=notes,
        scores=sorted(enumerate(scores), key=lambda item: recalls[item[0]]),
        counts=counts,
        shares=shares,
        mistakes=mistakes,
        shown=range(len(classes)) if shows_all else sorted(most_confused[:_MAX_MATRIX_CLASSES]),
        overview=None if shows_all else _overview(shares, len(classes), step),
        step=step,
        thumbnails=thumbnails,
    )


def _overview(shares: dict[tuple[int, int], float], classes: int, step: int) -> bytes:
    """Draw the whole confusion matrix as a PNG, with `step` classes to a pixel's side.

    A pixel shows the largest share in its block, so that no pair fades among many classes.
    """
    side = math.ceil(classes / step)
    right, wrong = np.zeros((2, side, side))
    for (truth, label), share in shares.items():
        layer, pixel = right if truth == label else wrong, (truth // step, label // step)
        layer[pixel] = max(layer[pixel], 0.3 + 0.7 * share)
    inks = np.where((wrong > right / 2)[..., None], (35, 205, 235), (215, 135, 45))
    pixels = 255 - inks * np.where(wrong > right / 2, wrong, right)[..., None]
    return _encode(Image.fromarray(pixels.astype(np.uint8)), "png")


def _encode(image: Image.Image, kind: str) -> bytes:
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()
