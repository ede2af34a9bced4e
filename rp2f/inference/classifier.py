"""The Python interface: what `rp2f.load` returns."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rp2f.data.given import Given, each_image, pixels_of
from rp2f.inference.network import Network, Prediction
from rp2f.training.checkpoint import read_checkpoint


class Classifier:
    def __init__(
        self, checkpoint: str | os.PathLike[str], device: str, trust: Sequence[str]
    ) -> None:
        self._network = Network(read_checkpoint(Path(checkpoint).expanduser(), trust), device)

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return [list(task) for task in self._network.tasks]

    def predict(
        self, images: Given | Iterable[Given], *, task: int | None = None, batch_size: int = 32
    ) -> list[Prediction]:
        """A prediction for each image, among all classes or among one task's.

        An image is a file's path or bytes, a Pillow image or an array.
        """
        pixels = (pixels_of(image, self._network.preprocessing) for image in each_image(images))
        return list(self._network.predict(pixels, task, batch_size))
