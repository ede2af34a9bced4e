"""On a frozen encoder, a model depends on its photos, and not on their order or grouping."""

import random
import shutil
from copy import deepcopy
from pathlib import Path

import pytest

import rp2f as package
from harness import cases, succeed
from photo_sets import FIXED, album, assert_same_model, edit, fit, learn, merge, photo
from rp2f.index.classes import Edit
from rp2f.model import merging, updating

KINDS = ["ant", "bee", "cat", "dog", "eel"]


def grouped(photos):
    found = {}
    for kind, number, label in photos:
        found.setdefault(label, []).append(photo(kind, number))
    return found


@pytest.mark.parametrize("seed", cases(range(60), quick=[0, 1]))
def test_any_history_gives_the_model_of_one_fit(seed):
    """A correction is never held out, so histories with corrections hold nothing out."""
    rng, corrects = random.Random(seed), seed % 2
    options = FIXED | {"data": {"holdout": 0 if corrects else 0.2}}
    everything = [(k, n, k) for k in KINDS for n in range(rng.choice([1, 3, 5, 7, 20, 70]))]
    rng.shuffle(waiting := [*everything])

    def start():
        own = [waiting.pop()]
        while len({kind for kind, *_ in own}) < 2:
            own.append(waiting.pop())
        return package.fit(grouped(own), **options)

    model, other = start(), start()
    while waiting:
        lesson = [waiting.pop() for _ in range(min(len(waiting), rng.choice([1, 1, 4, 25])))]
        step = rng.choice(["learn", "site", "branch", "combine", *["correct"] * corrects])
        if step == "site":
            other = other.learn(grouped(lesson))
        elif step == "branch":
            branches = [model.learn(grouped(part)) for part in (lesson[::2], lesson[1::2]) if part]
            model = merging.merge_models(
                [("", each) for each in (*branches, deepcopy(model))], model
            )
        elif step == "correct":
            wrong = [(kind, number, model.classes[0]) for kind, number, _ in lesson[:3]]
            model = model.learn(grouped(wrong)).learn(grouped(lesson), relabel=True)
        elif step == "combine":
            (kind, number, _), alias = lesson[0], f"alias {len(waiting)}"
            model = model.learn(grouped([(kind, number, alias)]))
            updating.edit(model, [Edit(alias, kind)])
            model = model.learn(grouped([(kind, number, alias), *lesson[1:]]))
        else:
            model = model.learn(grouped(lesson))
    merged = merging.merge_models([("", model), ("", other)])
    assert_same_model(merged, package.fit(grouped(everything), **options))


def test_the_commands_keep_the_promise_with_every_folder_deleted():
    succeed(*fit(album("all", ant=60, bee=12, cat=5, dog=9, eel=30), "whole", "--data.tasks", 2))
    Path(album("a", ant=4, bee=12), "bee").rename("a/wasp")
    steps = [
        fit("a", "v1"),
        learn("v1", album("b", ant=range(4, 50), cat=1), "v2"),
        edit("v2", "v3", "--rename", "wasp", "bee"),
        learn("v3", album("c", cat=range(1, 5), dog=9, eel=3), "v4"),
        fit(album("d", ant=range(50, 60), eel=range(3, 30)), "site"),
        merge("v5", "v4", "site"),
    ]
    for step, folder in zip(steps, "ab cd ", strict=True):
        succeed(*step)
        shutil.rmtree(folder, ignore_errors=True)
    assert_same_model("v5", "whole")
