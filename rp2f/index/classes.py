"""The class registry: a model's classes by name, the edits made to them, and their images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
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
    """A class was renamed, or removed if `new` is None. `Edit(x, x)` forgets the edits of `x`."""

    old: str
    new: str | None


def name_after_edits(edits: Sequence[Edit], name: str, case_sensitive: bool) -> str | None:
    """Return the class that an old name means after these edits, or None if it was removed."""
    key = partial(normalise_name, case_sensitive=case_sensitive)
    now: str | None = name
    for old, new in edits:
        if old == new and key(old) == key(name):
            now = name
        elif now is not None and key(old) == key(now):
            now = new
    return now


def renamed_tasks(tasks: Iterable[Iterable[str]], rename: Renaming) -> list[list[str]]:
    """Rename each task's classes. A class stays in its first task, and an emptied task remains."""
    renamed, taken = [], set[str]()
    for task in tasks:
        names = [name for name in dict.fromkeys(map(rename, task)) if name and name not in taken]
        renamed.append(names)
        taken.update(names)
    return renamed


def labels_among(classes: Sequence[str], names: Iterable[str | None]) -> Tensor:
    """Return each name's position in `classes`, or -1 if it is not there."""
    position: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    return torch.tensor([position.get(name, -1) for name in names], dtype=torch.long)


@dataclass(frozen=True)
class ClassRegistry:
    """A model's classes and tasks, and its image index, whose labels are positions in `classes`."""

    tasks: list[list[str]] = field(default_factory=list)
    index: ImageIndex = field(default_factory=ImageIndex.empty)
    edits: list[Edit] = field(default_factory=list)
    unrecorded: frozenset[str] = frozenset()  # the classes whose images are not in the index
    case_sensitive: bool = False
    learns_held_out: bool = False  # whether held-out images count in the class statistics

    @cached_property
    def classes(self) -> list[str]:
        return [*chain(*self.tasks)]

    def __contains__(self, name: str) -> bool:
        return self._spellings.get(name) == name

    @property
    def names(self) -> list[str]:
        """Every name that a known class's folder may have, including names from before edits."""
        return [*dict.fromkeys([*self.classes, *(edit.old for edit in self.edits)])]

    def counts(self) -> dict[str, int | None]:
        """Return each class's number of learnt images, or None if they were not recorded."""
        pairs = zip(self.classes, self.index.counts(len(self.classes)).tolist(), strict=True)
        return {name: None if name in self.unrecorded else count for name, count in pairs}

    def require_recorded(self, purpose: str, classes: Iterable[str] | None = None) -> None:
        """Refuse work that needs a record of the images of these classes, by default of all."""
        needed = self.classes if classes is None else classes
        if names := sorted(self.unrecorded.intersection(needed)):
            raise InputError(
                f"{purpose} needs a record of each class's photos, and the rp2f that learnt "
                f"{first_few([*map(repr, names)])} kept none. Fit the model again."
            )

    def own_spelling(self, name: str) -> str:
        """Return the model's own spelling of a name, or the name itself if no class matches."""
        return name if name in self else self._spellings.get(self.normalise_name(name), name)

    def normalise_name(self, name: str) -> str:
        """Return a key that is equal for all names that mean one class to this model."""
        return normalise_name(name, self.case_sensitive)

    def after_edits(self, name: str) -> str | None:
        return name_after_edits(self.edits, name, self.case_sensitive)

    def with_tasks(self, tasks: list[list[str]], rename: Renaming = str) -> "ClassRegistry":
        """Return the registry with these tasks. Classes that they lack are erased."""
        classes = [*chain(*tasks)]
        index = self.index.relabelled(labels_among(classes, map(rename, self.classes)))
        unrecorded = frozenset(filter(None, map(rename, self.unrecorded))) & {*classes}
        return replace(self, tasks=tasks, index=index, unrecorded=unrecorded)

    def including(self, rows: ImageIndex, classes: Sequence[str]) -> "ClassRegistry":
        """Add images whose pixels are available, and whose labels are positions in `classes`."""
        more = rows.relabelled(labels_among(self.classes, classes))
        index = self.index.including(more).with_decisions(more.keys, self.learns_held_out)
        return replace(self, index=index).pruned()

    def pruned(self) -> "ClassRegistry":
        """Return the registry without the classes that relabelling has emptied."""
        counts = self.counts()
        return self.with_tasks([[n for n in task if counts[n] != 0] for task in self.tasks])

    @cached_property
    def _spellings(self) -> dict[str, str]:
        exact = {name: name for name in self.classes}
        return {self.normalise_name(name): name for name in self.classes} | exact
