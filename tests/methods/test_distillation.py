"""LwF with a softmax for each task, and LwM."""

from copy import deepcopy

import torch
from torch.nn import functional as F

from harness import changed, snapshot
from method_setups import (
    batch_of,
    built,
    change_of,
    drift,
    first_logits,
    gradients,
    lesson_of,
    pixels_of,
)
from rp2f.methods import LwF, LwM
from rp2f.methods.lwm import attention, final_maps


def test_lwf_is_silent_while_the_student_is_the_teacher_but_for_one_heads_offset():
    method, lesson = built(LwF(), 2, 3, 2).eval(), lesson_of(2)
    method.begin_task(lesson)
    method.heads[1].bias.data += 5
    term = method.losses(batch_of(lesson), lesson)["distillation"]
    assert abs(term) < 1e-12
    assert gradients(term, method).abs().max() < 1e-12


def test_lwf_adds_up_each_old_heads_divergence_from_a_teacher_that_stays_as_it_is():
    method, lesson = built(LwF(weight=3, temperature=2), 2, 3, 2), lesson_of(2)
    batch, teacher = batch_of(lesson), deepcopy(method).eval()
    method.begin_task(lesson)
    drift(method)
    before, expected = snapshot(method.teacher), 0
    for head in (slice(0, 2), slice(2, 5)):
        p, q = ((each(batch.images)[:, head] / 2).softmax(dim=1) for each in (teacher, method))
        expected += 3 * (p * (p / q).log()).sum() / 10
    torch.testing.assert_close(method.losses(batch, lesson)["distillation"], expected)
    assert not changed(before, method.teacher)


def test_the_closed_form_is_autograds_grad_cam():
    method, batch = built(LwM(), 2), batch_of(lesson_of(0))
    maps = method.extractor.stages(method.extractor.stem(batch.images))
    chosen = method.heads(maps.mean(dim=(2, 3))).gather(1, batch.labels[:, None])
    (slopes,) = torch.autograd.grad(chosen.sum(), maps)
    heat = (slopes.mean(dim=(2, 3), keepdim=True) * maps).sum(dim=1).relu().flatten(1)
    with final_maps(method.extractor) as found:
        method.extractor(batch.images)
    ours = attention(found[-1], method.heads[0].weight[batch.labels])
    assert ours.any()
    torch.testing.assert_close(ours, F.normalize(heat), atol=1e-5, rtol=0)


def test_attention_alone_trains_the_extractor():
    method, lesson = built(LwM(), 2, 2).eval(), lesson_of(1)
    method.heads[0].weight.data.abs_()
    method.begin_task(lesson)
    assert method.losses(batch_of(lesson), lesson)["attention"] == 0
    drift(method.extractor)
    assert gradients(method.losses(batch_of(lesson), lesson)["attention"], method.extractor).any()


LONGER = ["--trainer.max_epochs", 8]  # so that the teacher's running statistics are true


def as_in_training(method):
    """The teacher in evaluation mode, the student in training mode."""
    return method.train(len(method.heads) == 2)


def test_distillation_holds_the_old_heads_answers_to_the_new_images(images):
    def answers(method):
        return first_logits(images, 1)(as_in_training(method)).diff()

    held, free = (change_of(answers, images, "lwf", *LONGER, "--method.weight", w) for w in (8, 0))
    assert held < free / 2


def test_attention_holds_the_maps(images):
    def maps(method):
        with final_maps(method.extractor) as found:
            best = as_in_training(method)(pixels_of(images, 1)[0])[:, :2].argmax(dim=1)
        return attention(found[-1], method.heads[0].weight[best])

    options = [*LONGER, "--method.weight", 1, "--method.attention_weight"]
    held, free = (change_of(maps, images, "lwm", *options, weight) for weight in (1, 0))
    assert held < 0.75 * free
