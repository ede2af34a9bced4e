"""`rp2f merge`: join models that were taught apart."""

from argparse import ArgumentParser

from rp2f.commands.derived import Derived
from rp2f.model.fusing import read_sample
from rp2f.model.merging import merge, require_several


class Merge(Derived):
    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("models", nargs="+", metavar="MODEL", help="Checkpoints, or runs' folders.")
        add("--base", metavar="MODEL", help="The model that all of them grew from.")
        add("--images", metavar="DIR", help="Unlabelled photos, to fuse adapted encoders on.")

    def execute(self) -> None:
        names, base = self.config.models, self.config.base
        require_several(names)
        parents, models = zip(*map(self.open, names), strict=True)
        ancestor = None if base is None else self.open(base)[1]
        images = None if self.config.images is None else read_sample(self.config.images, models[0])
        merged = merge([*zip(names, models, strict=True)], ancestor, images)
        self.write(merged, parents, [f"Merged {len(names)} models."])
