"""What a user sees while a run trains."""

import sys
import time
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import nn
from tqdm import tqdm

from rp2f.console import is_interactive, say
from rp2f.networks.backbone import channels_last

_LONG_RUN_SECONDS = 2 * 3600


class Progress:
    """Shows the time left: in a bar on a terminal, and in a line for each epoch in a log.

    Work is counted in images. The pace is taken over the current and the previous task, because a
    method's first task is often cheaper than the others.
    """

    def __init__(self, total: int, *, show: bool) -> None:
        self.total = total
        self.show = show
        self.done = 0.0
        self._marks: list[tuple[float, float]] = []
        self._bar = tqdm(
            total=total,
            disable=not (show and is_interactive()),
            leave=False,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar:16}| {desc}",
        )

    def begin_task(self, done: float) -> None:
        self.done = done
        self._marks = [*self._marks[-1:], (time.monotonic(), done)]

    def advance(self, images: float, where: str) -> None:
        self.done += images
        if not self._bar.disable:
            self._bar.set_description_str(f"{where}   {self._left()}", refresh=False)
            self._bar.update(self.done - self._bar.n)

    def end_epoch(self, text: str) -> None:
        if self._bar.disable or not sys.stdout.isatty():
            self.say(f"{text}   {self._left()}".rstrip())

    def say(self, text: str) -> None:
        if self.show:
            say(text)

    def close(self) -> None:
        self._bar.close()

    def _left(self) -> str:
        since, done_then = self._marks[0]
        if self.done <= done_then or round(self.done) >= self.total:
            return ""
        pace = (time.monotonic() - since) / (self.done - done_then)
        return f"about {duration(pace * (self.total - self.done))} left in the run"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def hours_on_cpu(
    extractor: nn.Module, image_size: Sequence[int], images: int, bfloat16: bool
) -> float | None:
    """Time a few training passes on the CPU, and return the hours for `images` if they are many."""
    channels_last(network := deepcopy(extractor).train().requires_grad_(True))
    batch = torch.ones(16 if max(image_size) <= 64 else 2, *image_size, 3).permute(0, 3, 1, 2)
    timings = []
    for _ in range(3):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            features = network(batch)
        features.sum().backward()
        timings.append(time.perf_counter() - start)
    seconds = min(timings) / len(batch) * images
    return seconds / 3600 if seconds >= _LONG_RUN_SECONDS else None
