"""What an update changed in a model."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch

from rp2f.errors import counted, first_few
from rp2f.index.classes import ClassRegistry
from rp2f.index.digests import PIXELS
from rp2f.index.image_index import Use
from rp2f.index.new_images import NewImages, are_relabelled
from rp2f.model.encoder_report import encoder_sentence
from rp2f.results.summary import change_table


@dataclass(frozen=True, repr=False)
class UpdateReport:
    """The summary of an update, as `rp2f learn` prints it.

    Args:
        added: Each class's number of new images.
        held_out: How many of those are held out for the score.
        corrected: The number of relabelled images, for each pair of an old and a new label.
        known: How many of the images the model knew already.
        removed: The classes that corrections have emptied.
        trained: How many images the encoder trained on.
        why_untrained: If that is none, the reason, and what would change it.
        measure: The function that computes `change`.
    """

    added: dict[str, int]
    held_out: int
    corrected: dict[tuple[str, str], int]
    known: int
    removed: list[str]
    trained: int = 0
    why_untrained: str = ""
    measure: Callable[[], dict[str, Any] | None] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, new_images: NewImages, before: ClassRegistry, after: ClassRegistry) -> Self:
        taught = new_images.take(new_images.rows.uses > Use.TEST)
        images, moved = taught.images, are_relabelled(taught.images, before)
        was, now = before.index.labels_of(taught.rows.keys)[moved], images.labels[moved]
        moves = Counter(zip(was.tolist(), now.tolist(), strict=True)).most_common()
        unseen = ~torch.isin(taught.rows.keys, after.index.seen[:, PIXELS])
        return cls(
            added={name: count for name, count in images.take(~moved).counts().items() if count},
            held_out=int((~moved & unseen).sum()),
            corrected={(before.classes[old], images.classes[new]): n for (old, new), n in moves},
            known=taught.known,
            removed=[name for name in before.classes if name not in after],
        )

    @cached_property
    def change(self) -> dict[str, Any] | None:
        """The accuracy before and after, as in `results.json`. It is measured on first use."""
        return self.measure() if self.measure else None

    def sentences(self) -> Iterator[str]:
        """Yield a sentence each about the known, new and relabelled images and removed classes."""
        if self.known:
            yield f"Recognised {counted(self.known, 'photo')} that the model already knows."
        if not (self.added or self.corrected or self.trained):
            yield "There is nothing new to learn."
        if self.added:
            listed = first_few([f"{count:,} of {name!r}" for name, count in self.added.items()])
            held = self.held_out
            outcome = f" {held:,} of them {'is' if held == 1 else 'are'} held out." if held else ""
            yield f"{counted(sum(self.added.values()), 'new photo')}: {listed}.{outcome}"
        if self.corrected:
            moves = [f"{n:,} from {old!r} to {new!r}" for (old, new), n in self.corrected.items()]
            yield f"{counted(sum(self.corrected.values()), 'correction')}: {first_few(moves)}."
        if gone := first_few([*map(repr, self.removed)]):
            yield f"No photo is left of {gone}, so it has been removed from the model."

    def __repr__(self) -> str:
        lines = [*self.sentences(), encoder_sentence(self.trained, self.why_untrained)]
        if self.change and self.change["all"]["images"]:
            lines += [
                "Accuracy on photos that neither model has trained on",
                change_table(self.change),
            ]
        return "\n".join(lines)
