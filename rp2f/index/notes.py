"""Keeping count of the images that are left out, and turning that into messages."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rp2f.errors import counted, first_few

MOST_NAMED = 10  # a message names this many faults, and counts the others


class InputNotes:
    """Collects what a command tells its user about the input."""

    def __init__(self) -> None:
        self.broken: list[str] = []  # a message for each image that cannot be decoded
        self.lost: list[str] = []  # the files that went missing or changed after their check
        self.non_images = Counter[str]()  # the number of other files, by suffix
        self.duplicates = 0
        self.already_seen = 0  # the number of images not scored because the model has seen them
        self.gone = 0  # the number of earlier runs' images that can no longer be read
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def note(self, text: str) -> None:
        self._notes.append(text)

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def notes(self) -> list[str]:
        """Return everything that a command prints about its input, warnings included."""
        notes = [*dict.fromkeys(self._notes), *self.warnings()]
        if self.already_seen:
            images = counted(self.already_seen, "image")
            notes.append(f"Not scoring {images} that the model learnt or tuned on.")
        if self.gone:
            photos = counted(self.gone, "earlier photo")
            notes.append(f"Not scoring {photos} that can no longer be read.")
        return notes

    def warnings(self) -> list[str]:
        """Return what was left out or reinterpreted. The Python interface warns of only these."""
        found = [*dict.fromkeys(self._warnings)]
        found += [f"Skipped: {message}" for message in self.broken[:MOST_NAMED]]
        if len(self.broken) > MOST_NAMED:
            found.append(f"Skipped {len(self.broken):,} broken images in all.")
        if total := self.non_images.total():
            kinds = [f"{count:,} {suffix}" for suffix, count in self.non_images.most_common()]
            found.append(f"Passed over {counted(total, 'non-image file')}: {first_few(kinds)}.")
        if self.duplicates:
            found.append(f"Left out {counted(self.duplicates, 'duplicate')} of other images.")
        return found

    def lost_file_notes(self) -> list[str]:
        """Return a note if files went missing or changed after they had been checked."""
        files, names = counted(len(self.lost), "file"), first_few(self.lost)
        note = f"Skipped {files} that went missing or changed meanwhile: {names}."
        return [note] if self.lost else []

    @contextmanager
    def expecting_seen(self) -> Iterator[None]:
        """Within this block, do not count duplicates or images that the model has seen."""
        before = self.already_seen, self.duplicates
        yield
        self.already_seen, self.duplicates = before
