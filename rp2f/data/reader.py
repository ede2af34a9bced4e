"""Reading image files into an `ImageSet`, and accounting for those that are left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from rp2f.data import digests, images
from rp2f.data.depth import bits_for
from rp2f.data.digests import Seen
from rp2f.data.images import ImageSet, OnDemand, in_threads
from rp2f.data.listing import Fence, class_folders, loose_files
from rp2f.data.names import reading
from rp2f.data.pictures import BrokenImage, NotAnImage, Picture, decode, prepare
from rp2f.data.progress import progress
from rp2f.errors import InputError, counted, some
from rp2f.networks.backbone import Preprocessing
from rp2f.options.data import MAX_SIDE

MAX_FILES = 20_000_000


class Read(NamedTuple):
    path: str
    picture: Picture
    digests: tuple[int, int]


@dataclass
class Reader:
    """Brings images to one size. If that is open, the first image settles it for all others."""

    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    skip_broken: bool = False
    may_download: bool = True
    seen: Seen = field(default_factory=Seen)  # these images are left out of whatever is read
    broken: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # files that broke after they were checked
    _settling: bool = False
    _peak: int | None = None
    _left_out: Counter[str] = field(default_factory=Counter)
    _others: Counter[str] = field(default_factory=Counter)
    _notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def notes(self) -> list[str]:
        """What the user should know of the files that were left out."""
        notes = [*self._notes, *(f"Skipped: {message}" for message in self.broken[:10])]
        if len(self.broken) > 10:
            notes.append(f"Skipped {len(self.broken):,} broken images in all.")
        if self._others:
            kinds = some([f"{count:,} {suffix}" for suffix, count in self._others.most_common()])
            notes.append(f"Passed over {counted(self._others.total(), 'non-image file')}: {kinds}.")
        if seen := self._left_out["seen"]:
            notes.append(f"Not scoring {counted(seen, 'image')} that the model learnt or tuned on.")
        if copies := self._left_out["copies"]:
            notes.append(f"Not scoring {counted(copies, 'duplicate')} of other scored images.")
        return notes

    def list_classes(self, folder: Path, only: Iterable[str] | None = None) -> dict[str, list[str]]:
        """The files under each class folder, sub-folders included, by its name as `only` has it."""
        classes = class_folders(folder)
        if not classes:
            raise InputError(f"{folder} has no class folders: put each class's images in one.")
        if loose := len(loose_files(folder)):
            self.note(
                f"Passed over {counted(loose, 'file')} in {folder}, outside any class folder."
            )
        wanted = list(classes if only is None else only)
        spelt = {reading(name): name for name in wanted} | {name: name for name in wanted}
        names = {name: spelt.get(name, spelt.get(reading(name))) for name in classes}
        if others := [name for name in classes if names[name] is None]:
            self.note(
                f"Left out {counted(len(others), 'other class')} in {folder}: {some(others)}."
            )
        fence = Fence(folder)
        files = {own: fence.files_of(classes[name]) for name, own in names.items() if own}
        if links := [str(link) for link in fence.stopped]:
            self.note(f"Not following links that lead to other classes: {some(links)}.")
        return files

    @contextmanager
    def training(self) -> Iterator[None]:
        """The files that are read meanwhile settle the range of 16-bit pixels, if that is open."""
        self._settling = True
        yield
        self._settling = False
        if self._peak is not None:
            self.note(
                f"16-bit images are read with a range of {self.preprocessing.bits} bits. "
                f"The largest value among the training images is {self._peak:,}."
            )

    def read(self, files: Mapping[str, Sequence[str]]) -> tuple[ImageSet, list[str]]:
        """Decode each class's files, and return the images with the file of each row."""
        before = replace(self, broken=[*self.broken], _others=self._others.copy())
        found = self._read(files)
        if self._settling and self._peak is not None and self.preprocessing.bits is None:
            self.preprocessing = replace(self.preprocessing, bits=bits_for(self._peak))
            if self.preprocessing.bits != 16:
                self.broken, self._others = before.broken, before._others
                found = self._read(files)
        return found

    def unseen(self, scored: ImageSet) -> ImageSet:
        """What may count in a score: each image once, and none that is `seen`."""
        scored = scored.with_digests()
        fresh = scored.take(~self.seen.among(scored.digests))
        pairs = torch.stack([fresh.labels, fresh.digests[:, digests.PIXELS]], dim=1)
        firsts = np.sort(np.unique(pairs.numpy(), axis=0, return_index=True)[1])
        self._left_out.update(seen=len(scored) - len(fresh), copies=len(fresh) - len(firsts))
        return fresh.take(torch.from_numpy(firsts))

    def decoded(self, paths: Sequence[str], verb: str = "Reading") -> Iterator[Read]:
        """Each image that can be decoded, in order. The other files are noted."""
        if len(paths) > MAX_FILES:
            raise InputError(f"{len(paths):,} files exceed the limit of {MAX_FILES:,}.")
        for path in paths:
            if self.preprocessing.size is not None:
                break
            if isinstance(first := self._attempt(path), Read):
                self._settle(*first.picture.pixels.shape[:2])
        outcomes = zip(paths, in_threads(self._attempt, paths), strict=True)
        for path, outcome in progress(outcomes, len(paths), verb):
            if outcome is None:
                self._left_out["seen"] += 1
            elif isinstance(outcome, NotAnImage):
                self._others[Path(path).suffix.lower() or "without an extension"] += 1
            elif isinstance(outcome, BrokenImage):
                self.broken.append(str(outcome))
            else:
                yield outcome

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
            pixels = given[torch.tensor([row])][0].numpy()
            return prepare(Image.fromarray(pixels), preprocessing).pixels

        return ImageSet.of(OnDemand(image, (len(given), *size, 3)), given.labels, given.classes)

    def _read(self, files: Mapping[str, Sequence[str]]) -> tuple[ImageSet, list[str]]:
        """A set that is too large for memory is only checked, and decoded again when it is used."""
        classes = sorted(files)
        label_of = {path: label for label, name in enumerate(classes) for path in files[name]}
        paths: list[str] = []
        kept, found = None, np.empty((len(label_of), 2), dtype=np.int64)
        for path, (image, peak), own_digests in self.decoded(list(label_of)):
            if not paths and len(label_of) * image.nbytes <= images.MAX_RESIDENT_BYTES:
                kept = np.empty((len(label_of), *image.shape), dtype=np.uint8)
            if kept is not None:
                kept[len(paths)] = image
            if self._settling and peak is not None:
                self._peak = max(peak, self._peak or 0)
            found[len(paths)] = own_digests
            paths.append(path)
        self.refuse_broken("--data.skip_broken true")
        if not paths:
            return ImageSet.empty(classes), paths
        labels = torch.tensor([label_of[path] for path in paths])
        found_digests, lost = torch.from_numpy(found[: len(paths)]), set[int]()
        source: torch.Tensor | OnDemand
        if kept is None:
            again = partial(self._again, paths, found[:, digests.PIXELS], lost)
            source = OnDemand(again, (len(paths), *image.shape), lost)
        else:
            source = torch.from_numpy(kept[: len(paths)])
        return ImageSet.of(source, labels, classes, found_digests), paths

    def _again(
        self, paths: list[str], expected: np.ndarray, lost: set[int], row: int
    ) -> np.ndarray:
        """An image that was checked earlier. If it is gone and may be skipped, a blank one."""
        try:
            pixels = decode(paths[row], self.preprocessing).pixels
            if digests.of_pixels(pixels) != expected[row]:
                raise BrokenImage(f"{paths[row]} has changed since the run began.")
        except (BrokenImage, NotAnImage) as error:
            if not self.skip_broken:
                raise BrokenImage(f"{error} Restore it, and the same command continues.") from error
            if row not in lost:
                lost.add(row)
                self.lost.append(paths[row])
            return np.zeros((*(self.preprocessing.size or ()), 3), dtype=np.uint8)
        return pixels

    def _settle(self, height: int, width: int) -> None:
        if max(height, width) > MAX_SIDE:
            raise InputError(f"The first image measures {width}x{height}. Set --data.image_size.")
        self.preprocessing = replace(self.preprocessing, size=(height, width))

    def _attempt(self, path: str) -> Read | BrokenImage | NotAnImage | None:
        """None is a file that is `seen`, which needs no decoding."""
        try:
            if self.seen and digests.of_file(path) in self.seen:
                return None
            picture = decode(path, self.preprocessing)
            return Read(path, picture, (digests.of_file(path), digests.of_pixels(picture.pixels)))
        except OSError as error:
            return BrokenImage(f"Cannot read the image {path}: {error.strerror}.")
        except (BrokenImage, NotAnImage) as error:
            return error.with_traceback(None)
