"""The Si-Blurry stream (Moon et al., ICCV 2023), in windows that know nothing of its stages."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rp2f.data.batches import Lesson, batch_sizes
from rp2f.data.module import Process
from rp2f.data.photos import Photos
from rp2f.data.stages import Staged
from rp2f.errors import InputError
from rp2f.options.data import DataOptions


class Stream(Staged):
    def __init__(self, options: DataOptions, photos: Photos | None = None) -> None:
        super().__init__(options, photos)
        self.noun = "window" if options.window else "stage"

    def to_score(self, tasks: int) -> list[int]:
        return [0]

    def divide(self) -> list[Tensor]:
        options = self.options
        if isinstance(options.tasks, list):
            raise InputError("data.tasks lists classes, but a stream draws its own stages.")
        stages = blurry_stages(self.train.labels.numpy(), options)
        if options.window is None:
            return [torch.from_numpy(stage) for stage in stages if len(stage)]
        if options.window < 2 * options.batch_size:
            raise InputError(f"data.window must hold two batches of {options.batch_size}.")
        stream = torch.from_numpy(np.concatenate(stages))
        windows: list[int] = []
        for size in batch_sizes(len(stream), options.batch_size):
            fits = windows and windows[-1] + size <= options.window
            windows.append(windows.pop() + size if fits else size)
        return [*stream.split(windows)]

    def teach(self, tasks: range, process: Process, untaught: int = 0) -> Lesson:
        streams = self.options.window is not None and len(tasks) == 1
        self.lesson = replace(super().teach(tasks, process), streams=streams)
        return self.lesson

    @property
    def passed(self) -> int:
        """How many images have been taught."""
        return sum(map(len, self.parts[: self.reached]))

    @property
    def is_due(self) -> bool:
        """Whether the latest window has earned a point of the running accuracy."""
        every, before = self.options.score_every, self.passed - len(self.parts[self.reached - 1])
        return self.reached == self.lessons or self.passed // every > before // every


def blurry_stages(labels: np.ndarray, options: DataOptions) -> list[np.ndarray]:
    """Each stage's images, as positions in the order in which they come."""
    random, count = np.random.RandomState(options.class_order_seed or 0), options.stages
    classes = random.permutation(labels.max() + 1)
    disjoint, blurry = np.split(classes, [round(options.disjoint * len(classes))])
    home = np.empty_like(classes)
    for group in (disjoint, blurry):
        places = np.arange(1, max(2, len(group)))
        cuts = random.choice(places, count - 1, replace=len(places) < count - 1)
        home[group] = np.searchsorted(np.sort(cuts), np.arange(len(group)), side="right")
    stage, loose = home[labels], np.flatnonzero(np.isin(labels, blurry))
    moved = random.permutation(loose)[: round(options.scattered * len(loose))]
    stage[moved] = (stage[moved] + random.randint(1, count, len(moved))) % count
    return [random.permutation(np.flatnonzero(stage == number)) for number in range(count)]
