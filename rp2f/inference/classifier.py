"""The Python interface: what `rp2f.load` returns."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from rp2f.data.pictures import decode, prepare
from rp2f.inference.network import Network, Prediction
from rp2f.training.checkpoint import read_checkpoint

Picture = str | os.PathLike[str] | Image.Image


class Classifier:
    def __init__(self, checkpoint: str | os.PathLike[str], device: str) -> None:
        self._network = Network(read_checkpoint(Path(checkpoint).expanduser()), device)

    @property
    def tasks(self) -> list[list[str]]:
        """Each task's class names."""
        return [list(task) for task in self._network.tasks]

    def predict(
        self, images: Picture | Iterable[Picture], *, task: int | None = None, batch_size: int = 32
    ) -> list[Prediction]:
        """A prediction for each file or Pillow image, among all classes or among one task's."""
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        return list(self._network.predict(map(self._pixels, images), task, batch_size))

    def _pixels(self, image: Picture) -> np.ndarray:
        if isinstance(image, Image.Image):
            return prepare(image, self._network.preprocessing)
        return decode(os.fspath(image), self._network.preprocessing)
