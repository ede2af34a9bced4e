"""`rp2f merge`: join models that were taught apart."""

from argparse import ArgumentParser

from rp2f.commands.derived import Derived
from rp2f.errors import InputError
from rp2f.model.merging import merge


class Merge(Derived):
    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("models", nargs="+", metavar="MODEL", help="Checkpoints, or runs' folders.")
        add("--base", metavar="MODEL", help="The model that all of them grew from.")

    def execute(self) -> None:
        names, base = self.config.models, self.config.base
        if len(names) < 2:
            raise InputError("Merging needs at least two models.")
        parents, models = zip(*map(self.open, names), strict=True)
        ancestor = None if base is None else self.open(base)[1]
        merged = merge([*zip(names, models, strict=True)], ancestor)
        self.write(merged, parents, [f"Merged {len(names)} models."])
