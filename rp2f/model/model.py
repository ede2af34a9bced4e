"""An encoder, its read-outs, classes by name, preprocessing and the method's memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rp2f.data.given import Given, each_image, pixels_of
from rp2f.errors import InputError, require_range
from rp2f.formats.checkpoint import Checkpoint, write_checkpoint
from rp2f.formats.schema import Description
from rp2f.model.building import build_network, build_readouts
from rp2f.model.trust import trusting
from rp2f.networks.backbone import channels_last
from rp2f.networks.copies import copies_in, restore_copies
from rp2f.networks.network import Network
from rp2f.networks.normalisation import eval_mode
from rp2f.readouts.base import Logits


@dataclass(frozen=True)
class Prediction:
    """A class's name, the task that it belongs to (counted from 1), and its probability."""

    label: str
    task: int
    confidence: float


class Model(nn.Module):
    """Chooses among all classes or, given a `task` counted from 1, among that one's."""

    def __init__(self, description: Description, method: Network) -> None:
        super().__init__()
        self.description = description
        self.method = method
        self.readouts = nn.ModuleDict(build_readouts(description, method))
        self.memory: dict[str, Tensor] = {}  # the method's, while only its network is built

    @classmethod
    def open(
        cls, checkpoint: Checkpoint, trust: str | Sequence[str] = (), *, to_learn: bool = False
    ) -> "Model":
        """`trust` names the modules that the checkpoint may have imported."""
        try:
            with trusting([trust] if isinstance(trust, str) else trust, checkpoint.path):
                model = cls(checkpoint.model, build_network(checkpoint.model, to_learn=to_learn))
            model.restore(checkpoint)
            model._try_out()
        except InputError:
            raise
        except Exception as error:  # what rp2f did not write can raise anything
            cause = " ".join(str(error).split())[:300]
            problem = f"This rp2f cannot build the model in {checkpoint.path}: {cause}"
            raise InputError(problem) from error
        return model.eval()

    def restore(self, checkpoint: Checkpoint) -> None:
        """Grow a newly built model to the saved tasks, and give it the saved tensors."""
        saved, tensors, method = checkpoint.model, checkpoint.tensors, self.method
        assert saved.preprocessing.size is not None
        unfit = InputError(f"The weights in {checkpoint.path} do not fit its own settings.")
        classes, numbers = sum(map(len, saved.tasks)), sum(map(Tensor.numel, tensors.values()))
        if classes * method.extractor.features > numbers:
            raise unfit
        with torch.random.fork_rng(devices=[]):
            method.check(classes, saved.preprocessing.size)
            method.grow(map(len, saved.tasks), saved.preprocessing.size)
        if type(method) is Network:
            used = ("method.extractor.", "method.heads.", "readouts.")
            self.memory = {name: t for name, t in tensors.items() if not name.startswith(used)}
        try:
            restore_copies(method, saved.copies)
            self.load_state_dict({n: t for n, t in tensors.items() if n not in self.memory})
        except (RuntimeError, KeyError) as error:
            raise unfit from error
        for name, weight in method.named_parameters():
            weight.requires_grad_(bool(saved.trainable.get(name, weight.requires_grad)))
        self.description = replace(saved, settings=self.description.settings)
        channels_last(self)

    def stored(self) -> tuple[Description, dict[str, Tensor]]:
        copies = copies_in(self.method) if type(self.method) is not Network else {}
        return replace(self.description, copies=copies), self.state_dict() | self.memory

    def save(self, path: str | os.PathLike[str]) -> None:
        write_checkpoint(Path(path).expanduser(), *self.stored())

    @property
    def tasks(self) -> list[list[str]]:
        """The class names of each task that it can answer for: those finished, or else begun."""
        return [list(task) for task in self.description.tasks[: self.description.learnt or None]]

    @property
    def classes(self) -> list[str]:
        """In the order of the outputs."""
        return [*chain(*self.tasks)]

    def choices(self, task: int | None) -> list[tuple[str, int]]:
        """The class and the task of each output."""
        if task is not None:
            require_range("task", task, at_least=1, at_most=len(self.tasks))
        numbered = enumerate(self.tasks, start=1)
        return [(name, t) for t, names in numbered for name in names if task in (None, t)]

    def logits(self, inputs: Tensor, task: int | None = None, readout: str = "") -> Logits:
        """For normalised images and a task counted from 0, by default from the first read-out."""
        found = self.readouts[readout or self.description.readouts[0]](self.method, inputs, task)
        known = sum(self.method.task_sizes[: self.description.learnt or None])
        return Logits(found.class_il[:, :known], found.task_il)

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        """Probabilities. `images` is RGB [N, 3, H, W], from 0 to 1."""
        how = self.description.preprocessing
        mean, std = (images.new_tensor(each).view(-1, 1, 1) for each in (how.mean, how.std))
        logits = self.logits((images - mean) / std, None if task is None else task - 1)
        return (logits.class_il if task is None else logits.task_il).softmax(dim=1)

    def predict(
        self, images: Given | Iterable[Given], *, task: int | None = None, batch_size: int = 32
    ) -> list[Prediction]:
        """An answer for each image: a file's path or bytes, a Pillow image or an array."""
        how = self.description.preprocessing
        return self.classify(
            (pixels_of(each, how) for each in each_image(images)), task, batch_size
        )

    @torch.no_grad()
    def classify(
        self, pixels: Iterator[np.ndarray], task: int | None, batch_size: int
    ) -> list[Prediction]:
        """For prepared uint8 [H, W, 3] images, which are taken one batch at a time."""
        require_range("batch_size", batch_size, at_least=1)
        choices, device, answers = self.choices(task), next(self.parameters()).device, []
        while batch := list(islice(pixels, batch_size)):
            images = torch.from_numpy(np.stack(batch)).to(device).permute(0, 3, 1, 2)
            with eval_mode(self):
                confidences, best = self(images / 255, task).max(dim=1)
            if not confidences.isfinite().all():
                raise InputError("The model answers NaN: its weights or statistics are damaged.")
            for index, confidence in zip(best.tolist(), confidences.tolist(), strict=True):
                label, its_task = choices[index]
                answers.append(Prediction(label, its_task, confidence))
        return answers

    @torch.no_grad()
    def _try_out(self) -> None:
        """A read-out's tensors are stored in any shape, so only a pass shows that they fit."""
        image, tasks = torch.zeros(1, 3, *self.method.image_size), self.tasks
        with eval_mode(self):
            for name in self.readouts:
                widths = [each.shape[1] for each in self.logits(image, len(tasks) - 1, name)]
                if widths != [len(self.classes), len(tasks[-1])]:
                    raise ValueError("it has no output for each of its classes.")
