"""`rp2f merge`: join models that were taught apart."""

import math
from argparse import ArgumentParser
from pathlib import Path

from rp2f.commands.derived import Derived
from rp2f.data.images import ImageSet
from rp2f.data.listing import files_under
from rp2f.data.reader import Reader
from rp2f.errors import InputError, note
from rp2f.model.fusing import MOST_IMAGES
from rp2f.model.merging import merge
from rp2f.model.model import Model


class Merge(Derived):
    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("models", nargs="+", metavar="MODEL", help="Checkpoints, or runs' folders.")
        add("--base", metavar="MODEL", help="The model that all of them grew from.")
        add("--images", metavar="DIR", help="Unlabelled photos, to fuse adapted encoders on.")

    def execute(self) -> None:
        names, base = self.config.models, self.config.base
        if len(names) < 2:
            raise InputError("Merging needs at least two models.")
        parents, models = zip(*map(self.open, names), strict=True)
        ancestor = None if base is None else self.open(base)[1]
        images = None if self.config.images is None else _sample(self.config.images, models[0])
        merged = merge([*zip(names, models, strict=True)], ancestor, images)
        self.write(merged, parents, [f"Merged {len(names)} models."])


def _sample(place: str, model: Model) -> ImageSet:
    if not (folder := Path(place).expanduser()).is_dir():
        raise InputError(f"--images {folder} is no folder.")
    files = [*files_under(folder)]
    reader = Reader(model.description.preprocessing, skip_broken=True)
    images = reader.read({"": files[:: math.ceil(len(files) / MOST_IMAGES) or 1]})
    note(*reader.notes())
    return images
