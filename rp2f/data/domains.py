"""The same classes under another camera or season, one folder for each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from rp2f.data.digests import FILE, fingerprint
from rp2f.data.given import Item
from rp2f.data.images import ImageSet
from rp2f.data.ledger import positions
from rp2f.data.listing import class_folders, subfolders
from rp2f.data.names import split_name
from rp2f.data.origin import Origin
from rp2f.data.photos import Files, Listing, listed
from rp2f.data.stages import Staged
from rp2f.data.tasks import Division, ordered
from rp2f.errors import InputError, some
from rp2f.results.inputs import DOMAINS

LAYOUT = "data.scenario domains needs a --data.root of DOMAIN/CLASS or DOMAIN/train/CLASS folders"


class Domains(Staged):
    noun = "domain"
    domains: list[str]

    @property
    def scored_tasks(self) -> list[list[str]]:
        return [self.tasks[0] for _ in self.domains]

    def to_score(self, tasks: int) -> list[int]:
        return [0] * self.reached

    def scored_set(self, task: int) -> ImageSet:
        images = super().scored_set(task)
        return images.take(self.lesson_of(images.keys) == task)

    def divide(self) -> list[Tensor]:
        images = self.intake.images
        self._domain = torch.tensor([self._domain_of_file[name] for name in images.names])
        self.origins = [Origin("folders", str(folder)) for folder in self._folders]
        own = {name: images.digests[self._domain == n] for n, name in enumerate(self.domains)}
        self.fingerprints[DOMAINS] = fingerprint(own, FILE)
        taught = self.lesson_of(self.train.keys)
        parts = [(taught == number).nonzero().flatten() for number in range(len(self.domains))]
        if empty := [repr(n) for n, part in zip(self.domains, parts, strict=True) if not len(part)]:
            raise InputError(f"{self.root} has no training images of its own for {some(empty)}.")
        return parts

    def lesson_of(self, held_out: Tensor) -> Tensor:
        return self._domain[positions(held_out, self.intake.images.keys)]

    def _listing(self, known: Sequence[str]) -> Listing:
        folders = self._in_order()
        self.domains, self._folders = [*folders], [*folders.values()]
        self._domain_of_file: dict[str, int] = {}
        each = [listed(folder, self.options, (), self.reader) for folder in self._folders]
        tests = [own.test for own in each if own.test]
        if tests and (lacking := [own.name for own in each if not own.test]):
            raise InputError(f"Other domains have a test folder, but not {some(lacking)}.")
        if not set.intersection(*({*own.train} for own in each)):
            raise InputError(f"{LAYOUT}. No class is in all of {some(self.domains)}.")
        train = self._pooled(own.train for own in each)
        test = (lambda: self._pooled(own() for own in tests)) if tests else None
        return Listing(str(self.root), train, test)

    def _in_order(self) -> dict[str, Path]:
        if self.photos is not None or not self.root.is_dir():
            raise InputError(f"{LAYOUT}, unlike {self.root}.")
        folders, options = class_folders(self.root), self.options
        if len(folders) < 2 or any(split_name(n) or not subfolders(f) for n, f in folders.items()):
            raise InputError(f"{LAYOUT}, for two domains or more, unlike {self.root}.")
        if not (chosen := Division(options.tasks, options.class_order_seed).listed):
            names = [*folders]
            chosen = [[names[index]] for index in ordered(len(names), options.class_order_seed)]
        picked = {own[0]: folders[own[0]] for own in chosen if len(own) == 1 and own[0] in folders}
        if len(picked) < len(chosen):
            raise InputError(f"data.tasks must give each task another of {some([*folders])}.")
        return picked

    def _pooled(self, each: Iterable[Files]) -> Files:
        """By path, so that a photo which two domains have counts for the same in any order."""
        files: dict[str, list[Item]] = {}
        for number, own in enumerate(each):
            for name, items in own.items():
                files.setdefault(name, []).extend(items)
                self._domain_of_file |= dict.fromkeys(map(str, items), number)
        return {name: sorted(items, key=str) for name, items in files.items()}
