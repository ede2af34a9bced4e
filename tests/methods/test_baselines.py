"""ER, ER-ACE and iCaRL."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from torch.nn import functional as F

from harness import results, succeed
from method_setups import batch_of, built, drift, lesson_of, step
from rp2f.index.image_set import ImageSet
from rp2f.methods import ER, ERACE, ICaRL


def in_task_two(method):
    """It remembers eight images of task 1, which is one batch."""
    built(method, 2).begin_task(first := lesson_of(0))
    step(method, first, batch_of(first))
    method.end_task(first)
    method.grow([3], (8, 8))
    method.double().eval().begin_task(second := lesson_of(1))
    held = method.memory.read()
    return method, second, first.normalise(held["images"]), held["labels"]


def surprise(logits, label, among):
    return logits[among].exp().sum().log() - logits[label]


@pytest.mark.parametrize("kind", [ER, ERACE])
def test_the_loss_equals_a_loop_over_new_and_old_images(kind):
    method, lesson, old, old_labels = in_task_two(kind(memory=8))
    batch, everything = batch_of(lesson), [*range(5)]
    rivals = everything if kind is ER else [2, 3]  # the batch lacks the task's third class
    new = [
        surprise(z, y + 2, rivals) for z, y in zip(method(batch.images), batch.labels, strict=True)
    ]
    kept = [surprise(z, y, everything) for z, y in zip(method(old), old_labels, strict=True)]
    expected = sum(new + kept) / 18 if kind is ER else sum(new) / 10 + sum(kept) / 8
    torch.testing.assert_close(sum(method.losses(batch, lesson).values()), expected)


def test_icarl_takes_the_old_classes_targets_from_the_old_network():
    method, lesson, _, _ = in_task_two(ICaRL(memory=8))
    old, batch = deepcopy(method), batch_of(lesson)
    drift(method)
    batch = batch._replace(labels=batch.labels + 2)
    was, now = (each.heads(each.extractor(batch.images)).sigmoid() for each in (old, method))
    expected = 0
    for before, after, label in zip(was, now, batch.labels, strict=True):
        for target, p in zip(
            [*before[:2], *(float(label == c) for c in (2, 3, 4))], after, strict=True
        ):
            expected -= (target * p.log() + (1 - target) * (1 - p).log()) / 10
    (loss,) = method.losses(batch, lesson).values()
    torch.testing.assert_close(loss, expected.float())


def test_icarl_answers_with_the_nearest_mean_of_its_exemplars():
    method, lesson, old, labels = in_task_two(ICaRL(memory=8))
    means = [F.normalize(method.extractor(old[labels == c])).mean(dim=0) for c in (0, 1)]
    images = batch_of(lesson).images
    distances = torch.cdist(F.normalize(method.extractor(images)), F.normalize(torch.stack(means)))
    torch.testing.assert_close(method(images), 16 - 8 * distances.square(), atol=1e-4, rtol=0)


def test_exemplars_join_a_lesson_that_is_too_large_for_the_memory_too():
    new, old = lesson_of(1), lesson_of(0)
    large = replace(new, images=ImageSet.of(new.images, new.labels, ["c", "d"]))
    for joined in (new.joined(old, 2), large.joined(old, 2)):
        assert joined.pixels(torch.arange(20)).equal(torch.cat([new.images, old.images]))
        assert joined.labels.tolist() == [2, 3] * 5 + [0, 1] * 5


@pytest.mark.slow
def test_replay_keeps_the_old_digits_that_finetuning_loses():
    def old_classes(name):
        succeed("fit", "--config", "digits.yaml", "--config", name, "--run_dir", name)
        return fmean(results(Path(name))["class_il"]["matrix"][-1][:-1])

    floor = old_classes("finetune") + 30
    assert [name for name in ("er", "er-ace", "icarl") if old_classes(name) < floor] == []


def test_er_remembers_a_task_once_it_is_over_and_a_stream_as_it_passes():
    for streams, early in ((False, 0), (True, 10)):
        method, lesson = built(ER(), 2), lesson_of(0, streams=streams)
        method.begin_task(lesson)
        step(method, lesson, batch_of(lesson))
        assert method.memory.filled == early
        method.end_task(lesson)
        assert method.memory.filled == 10
