"""Reading image files into an `ImageSet`, and accounting for those that are none."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rp2f.data import images
from rp2f.data.images import ImageSet, OnDemand, in_threads
from rp2f.data.layout import class_folders, files_under, loose_files
from rp2f.data.pictures import BrokenImage, NotAnImage, decode, prepare
from rp2f.data.progress import progress
from rp2f.errors import InputError, counted, some
from rp2f.networks.backbone import Preprocessing

MAX_FILES = 20_000_000
MAX_SIDE = 1024


@dataclass
class Reader:
    """Brings images to one size. If that is open, the first image settles it for all others."""

    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    skip_broken: bool = False
    may_download: bool = True
    broken: list[str] = field(default_factory=list)
    _others: Counter[str] = field(default_factory=Counter)
    _notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def notes(self) -> list[str]:
        """What the user should know of the files that were left out."""
        notes = [*self._notes, *(f"Skipped: {message}" for message in self.broken[:10])]
        if len(self.broken) > 10:
            notes.append(f"Skipped {len(self.broken):,} broken images in all.")
        if self._others:
            kinds = some([f"{count:,} {suffix}" for suffix, count in self._others.most_common()])
            notes.append(f"Passed over {counted(self._others.total(), 'non-image file')}: {kinds}.")
        return notes

    def list_classes(self, folder: Path, only: Iterable[str] | None = None) -> dict[str, list[str]]:
        """The files under each class folder, sub-folders included."""
        classes = class_folders(folder)
        if not classes:
            raise InputError(f"{folder} has no class folders: put each class's images in one.")
        if loose := loose_files(folder):
            self.note(
                f"Passed over {counted(loose, 'file')} in {folder}, outside any class folder."
            )
        wanted = set(classes if only is None else only)
        if others := [name for name in classes if name not in wanted]:
            self.note(
                f"Left out {counted(len(others), 'other class')} in {folder}: {some(others)}."
            )
        return {name: list(files_under(path)) for name, path in classes.items() if name in wanted}

    def read(self, files: Mapping[str, Sequence[str]]) -> tuple[ImageSet, list[str]]:
        """Decode each class's files, and return the images with the file of each row.

        A set that is too large for memory is only checked now, and decoded again when it is used.
        """
        classes = sorted(files)
        label_of = {path: label for label, name in enumerate(classes) for path in files[name]}
        paths: list[str] = []
        kept = None
        for path, image in self.decoded(list(label_of)):
            if not paths and len(label_of) * image.nbytes <= images.MAX_RESIDENT_BYTES:
                kept = np.empty((len(label_of), *image.shape), dtype=np.uint8)
            if kept is not None:
                kept[len(paths)] = image
            paths.append(path)
        self.refuse_broken("--data.skip_broken true")
        if not paths:
            return ImageSet.empty(classes), paths
        labels, preprocessing = torch.tensor([label_of[path] for path in paths]), self.preprocessing
        if kept is not None:
            return ImageSet.of(torch.from_numpy(kept[: len(paths)]), labels, classes), paths
        source = OnDemand(lambda row: decode(paths[row], preprocessing), (len(paths), *image.shape))
        return ImageSet.of(source, labels, classes), paths

    def decoded(
        self, paths: Sequence[str], verb: str = "Reading"
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each image that can be decoded, in order. The other files are noted."""
        if len(paths) > MAX_FILES:
            raise InputError(f"{len(paths):,} files exceed the limit of {MAX_FILES:,}.")
        for path in paths:
            if self.preprocessing.size is not None:
                break
            if isinstance(first := self._attempt(path), np.ndarray):
                self._settle(first.shape[0], first.shape[1])
        outcomes = zip(paths, in_threads(self._attempt, paths), strict=True)
        for path, outcome in progress(outcomes, len(paths), verb):
            if isinstance(outcome, NotAnImage):
                self._others[Path(path).suffix.lower() or "without an extension"] += 1
            elif isinstance(outcome, BrokenImage):
                self.broken.append(str(outcome))
            else:
                yield path, outcome

    def refuse_broken(self, option: str) -> None:
        if self.broken and not self.skip_broken:
            more = f" and {len(self.broken) - 10:,} more" if len(self.broken) > 10 else ""
            advice = (
                f"Repair or remove {'them' if self.broken[1:] else 'it'}{more}, or pass {option}."
            )
            raise InputError("\n".join([*self.broken[:10], advice]))

    def adapt(self, given: ImageSet) -> ImageSet:
        """Images that are in memory already, cut and scaled exactly as their files would be."""
        if self.preprocessing.size is None:
            self._settle(*given.size)
        preprocessing, size = self.preprocessing, self.preprocessing.size
        if size is None or (size, preprocessing.crop) == (given.size, 1):
            return given

        def image(row: int) -> np.ndarray:
            return prepare(Image.fromarray(given[torch.tensor([row])][0].numpy()), preprocessing)

        return ImageSet.of(OnDemand(image, (len(given), *size, 3)), given.labels, given.classes)

    def _settle(self, height: int, width: int) -> None:
        if max(height, width) > MAX_SIDE:
            raise InputError(f"The first image measures {width}x{height}. Set --data.image_size.")
        self.preprocessing = replace(self.preprocessing, size=(height, width))

    def _attempt(self, path: str) -> np.ndarray | BrokenImage | NotAnImage:
        try:
            return decode(path, self.preprocessing)
        except (BrokenImage, NotAnImage) as error:
            return error.with_traceback(None)
