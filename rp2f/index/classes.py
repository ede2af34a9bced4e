"""A model's classes by name, the edits made to them, and their photos."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from rp2f.errors import InputError, first_few
from rp2f.images.names import normalise_name
from rp2f.index.image_index import ImageIndex

MAX_EDITS = 10_000

Renaming = Callable[[str], str | None]


class Edit(NamedTuple):
    """A class was renamed, or removed for None. Renamed to itself, a name's edits are forgotten."""

    old: str
    new: str | None


def after(edits: Sequence[Edit], name: str, case_sensitive: bool) -> str | None:
    """What a name from before these edits stands for now."""
    now: str | None = name
    for old, new in edits:
        if old == new and normalise_name(old, case_sensitive) == normalise_name(
            name, case_sensitive
        ):
            now = name
        elif now is not None and normalise_name(old, case_sensitive) == normalise_name(
            now, case_sensitive
        ):
            now = new
    return now


def renamed_tasks(tasks: Iterable[Iterable[str]], rename: Renaming) -> list[list[str]]:
    """A class stays in the first task that has it. A task that loses all keeps its number."""
    tasks, first = [*tasks], dict[str, int]()
    for number, task in enumerate(tasks):
        for name in filter(None, map(rename, task)):
            first.setdefault(name, number)
    found: list[list[str]] = [[] for _ in tasks]
    for name, number in first.items():
        found[number].append(name)
    return found


def labels_among(classes: Sequence[str], names: Iterable[str | None]) -> Tensor:
    """Each name's position, or -1."""
    position: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return torch.tensor([position.get(name, -1) for name in names], dtype=torch.long)


@dataclass(frozen=True)
class ClassRegistry:
    """The ledger's labels are positions in `classes`.

    `unrecorded` are the classes of whose images the index knows nothing.
    """

    tasks: list[list[str]] = field(default_factory=list)
    index: ImageIndex = field(default_factory=ImageIndex.empty)
    edits: list[Edit] = field(default_factory=list)
    unrecorded: frozenset[str] = frozenset()
    case_sensitive: bool = False

    @cached_property
    def classes(self) -> list[str]:
        return [*chain(*self.tasks)]

    def __contains__(self, name: str) -> bool:
        return self._spellings.get(name) == name

    @property
    def names(self) -> list[str]:
        """All that a folder of a known class may be called."""
        return [*dict.fromkeys([*self.classes, *(edit.old for edit in self.edits)])]

    def counts(self) -> dict[str, int | None]:
        """Each class's number of learnt photos."""
        pairs = zip(self.classes, self.index.counts(len(self.classes)).tolist(), strict=True)
        return {name: None if name in self.unrecorded else count for name, count in pairs}

    def require_recorded(self, purpose: str, classes: Iterable[str] | None = None) -> None:
        """Refuse work that needs a record of the images of these classes, by default of all."""
        if names := sorted(
            self.unrecorded.intersection(self.classes if classes is None else classes)
        ):
            raise InputError(
                f"{purpose} needs a record of each class's photos, and the rp2f that learnt "
                f"{first_few([*map(repr, names)])} kept none. Fit the model again."
            )

    def spelt(self, name: str) -> str:
        """As the class that reads alike is, if there is one."""
        return name if name in self else self._spellings.get(self.normalise_name(name), name)

    def normalise_name(self, name: str) -> str:
        """Equal for the names that mean one class to this model."""
        return normalise_name(name, self.case_sensitive)

    def after_edits(self, name: str) -> str | None:
        return after(self.edits, name, self.case_sensitive)

    def with_tasks(self, tasks: list[list[str]], rename: Renaming = str) -> "ClassRegistry":
        """Classes that these tasks lack are erased."""
        labels = labels_among([*chain(*tasks)], map(rename, self.classes))
        unrecorded = frozenset(filter(None, map(rename, self.unrecorded))) & {*chain(*tasks)}
        return replace(
            self, tasks=tasks, index=self.index.relabelled(labels), unrecorded=unrecorded
        )

    def including(self, photos: ImageIndex, classes: Sequence[str]) -> "ClassRegistry":
        """With photos that are at hand, whose labels are positions in `classes`."""
        more = photos.relabelled(labels_among(self.classes, classes))
        return replace(self, index=self.index.including(more).settled(more.keys)).pruned()

    def pruned(self) -> "ClassRegistry":
        """Without the classes that corrections have emptied."""
        counts = self.counts()
        return self.with_tasks([[n for n in task if counts[n] != 0] for task in self.tasks])

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {self.normalise_name(name): name for name in self.classes} | {
            n: n for n in self.classes
        }
