"""Methods at close quarters: built by hand in float64, or caught before and after a second task."""

from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from harness import CLASSES, opened, random_lesson, succeed, tiny_fit
from rp2f.data.batches import Batch
from rp2f.methods.optimizers import OptimizerFactory
from rp2f.networks import ResNet


def built(method, *classes, dtype=torch.float64):
    method.build(ResNet(8, 2))
    method.grow(classes, (8, 8))
    return method.to(dtype)


def lesson_of(task, **changes):
    normalise = random_lesson().normalise
    return random_lesson(task, 10, normalise=lambda x: normalise(x).double(), **changes)


def batch_of(lesson):
    return Batch(lesson.normalise(lesson.images), lesson.labels, torch.arange(len(lesson.labels)))


def drift(module):
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)


def step(method, lesson, batch, lr=0.1):
    """One step of plain SGD, with the hooks that `Training` calls."""
    phase = SimpleNamespace(lesson=lesson, rate=lr, progress=0.0, track=lambda _: None)
    method.zero_grad()
    sum(method.losses(batch, lesson).values()).backward()
    method.before_step(phase)
    OptimizerFactory(lr).optimizer(method.trained(lesson)).step()
    method.after_batch(batch, lesson)
    method.after_step(phase, batch)


def gradients(loss, module):
    """One flat vector, with zeros where the loss does not depend on a weight."""
    weights = list(module.parameters())
    parts = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def around_task_two(images, method, *options):
    """The method after the first task of a real run, and after the second."""
    folder = Path(mkdtemp(dir="."))
    command = tiny_fit(images, folder, "--config", method, "--optimizer.decay", 1, *options)
    found = []
    for task in (1, 2):
        succeed(*command, "--stop_after_task", task)
        found.append(opened(folder).method.requires_grad_(False))
    return found


def pixels_of(images, task):
    """A task's training images and their labels."""
    files = [sorted((images / "train" / name).iterdir()) for name in CLASSES[2 * task :][:2]]
    pixels = torch.tensor(np.stack([Image.open(file) for own in files for file in own]))
    return pixels.permute(0, 3, 1, 2) / 255, torch.arange(2).repeat_interleave(len(files[0]))


def change_of(measure, images, method, *options):
    """How far `measure(method)` moves during task 2. BatchNorm uses the measured batch."""
    before, after = (measure(each.train()) for each in around_task_two(images, method, *options))
    return float((after - before).norm())


def first_logits(images, task):
    """A measure: the first head's answers to a task's images."""
    return lambda method: method(pixels_of(images, task)[0])[:, :2]
