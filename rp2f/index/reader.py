"""Reading image files into an `ImageSet`, and accounting for those that are left out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from rp2f.config.options import MAX_SIDE
from rp2f.console import progress
from rp2f.errors import InputError, counted, first_few
from rp2f.images.bit_depth import common_bits
from rp2f.images.decoding import BrokenImage, NotAnImage, Picture, decode, prepare
from rp2f.images.inputs import ImageItem, file_of, picture_of
from rp2f.images.preprocessing import Preprocessing
from rp2f.index import digests, image_set
from rp2f.index.digests import DigestSet
from rp2f.index.image_index import hash_fraction
from rp2f.index.image_set import ImageSet, LazyImages, in_threads

MAX_FILES = 20_000_000


class Read(NamedTuple):
    position: int
    picture: Picture
    digests: tuple[int, int]


@dataclass
class ImageReader:
    """Brings images to one size. If that is open, the first image settles it for all others."""

    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    skip_broken: bool = False
    may_download: bool = True
    seen: DigestSet = field(
        default_factory=DigestSet
    )  # these images are left out of whatever is read
    broken: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # files that broke after they were checked
    gone: int = 0  # how many photos of earlier runs were looked for in vain
    _warnings: list[str] = field(default_factory=list)
    _settling: bool = False
    _peaks: list[int] = field(default_factory=list)  # of the 16-bit training images
    _left_out: Counter[str] = field(default_factory=Counter)
    _others: Counter[str] = field(default_factory=Counter)
    _notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def warn(self, text: str) -> None:
        self._warnings += [text] * (text not in self._warnings)

    def notes(self) -> list[str]:
        """Return all that a command says about its input."""
        notes = [*self._notes, *self.warnings()]
        if seen := self._left_out["seen"]:
            notes.append(f"Not scoring {counted(seen, 'image')} that the model learnt or tuned on.")
        if self.gone:
            photos = counted(self.gone, "earlier photo")
            notes.append(f"Not scoring {photos} that can no longer be read.")
        return notes

    def warnings(self) -> list[str]:
        """Return what was left out or read in another way, of which Python programs are warned."""
        found = [*self._warnings, *(f"Skipped: {message}" for message in self.broken[:10])]
        if len(self.broken) > 10:
            found.append(f"Skipped {len(self.broken):,} broken images in all.")
        if self._others:
            kinds = first_few(
                [f"{count:,} {suffix}" for suffix, count in self._others.most_common()]
            )
            found.append(f"Passed over {counted(self._others.total(), 'non-image file')}: {kinds}.")
        if copies := self._left_out["copies"]:
            found.append(f"Left out {counted(copies, 'duplicate')} of other images.")
        return found

    def losses(self) -> list[str]:
        """Return a note if files went missing or changed after they had been checked."""
        files = counted(len(self.lost), "file")
        return [
            f"Skipped {files} that went missing or changed meanwhile: {first_few(self.lost)}."
        ] * bool(self.lost)

    @contextmanager
    def training(self) -> Iterator[None]:
        """The files that are read meanwhile settle the range of 16-bit pixels, if that is open."""
        self._settling = True
        yield
        self._settling = False
        if self._peaks:
            self.note(
                f"16-bit images are read with a range of {self.preprocessing.bits} bits. "
                f"The largest value among the training images is {max(self._peaks):,}."
            )

    @contextmanager
    def expecting_seen(self) -> Iterator[None]:
        """Those that are left out meanwhile are no news."""
        before = self._left_out.copy()
        yield
        self._left_out = before

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """Meanwhile, files that cannot be read are only counted as `gone`, as old ones may be."""
        allowed, self.skip_broken, before = self.skip_broken, True, len(self.broken)
        try:
            yield
        finally:
            self.skip_broken, self.gone = allowed, self.gone + len(self.broken) - before
            del self.broken[before:]

    def read(self, files: Mapping[str, Sequence[ImageItem]]) -> ImageSet:
        """Decode each class's files."""
        if not self._settling or self.preprocessing.bits:
            return self._read(files)
        before = replace(self, broken=[*self.broken], _others=self._others.copy())
        self.preprocessing = replace(self.preprocessing, bits=16)  # until the peaks are known
        found = self._read(files)
        bits = common_bits(self._peaks) if self._peaks else None
        self.preprocessing = replace(self.preprocessing, bits=bits)
        if bits in (None, 16):
            return found
        self.broken, self._others = before.broken, before._others
        return self._read(files)

    def unseen(self, scored: ImageSet, *, copies: bool = False) -> ImageSet:
        """What may count in a score: none that is `seen` and, but for `copies`, each image once."""
        scored = scored.with_digests()
        fresh = scored.take(~self.seen.among(scored.digests))
        self._left_out.update(seen=len(scored) - len(fresh))
        return fresh if copies else self.each_once(fresh)

    def each_once(self, given: ImageSet) -> ImageSet:
        """Of the copies in a class, the file with the highest lot stays, whatever their order."""
        order = hash_fraction(given.digests[:, digests.FILE]).argsort(descending=True, stable=True)
        pairs = torch.stack([given.labels, given.keys], dim=1)[order]
        firsts = order[np.unique(pairs.numpy(), axis=0, return_index=True)[1]].sort().values
        self._left_out.update(copies=len(given) - len(firsts))
        return given.take(firsts)

    def file_digests(self, items: Sequence[ImageItem]) -> torch.Tensor:
        """Without decoding anything. It is 0 for what is no file that can be read."""

        def digest(item: ImageItem) -> int:
            with suppress(OSError):
                if isinstance(item, str) and Path(item).is_file():
                    return digests.of_file(item)
            return 0

        _require_few(items)
        found = progress(in_threads(digest, items), len(items), "Recognising")
        return torch.tensor([*found], dtype=torch.long)

    def decoded(self, items: Sequence[ImageItem], verb: str = "Reading") -> Iterator[Read]:
        """Each image that can be decoded, in order. The other files are noted."""
        _require_few(items)
        for item in items:
            if self.preprocessing.size is not None:
                break
            if isinstance(first := self._attempt(item), tuple):
                self._settle(*first[0].pixels.shape[:2])
        outcomes = enumerate(in_threads(self._attempt, items))
        for position, outcome in progress(outcomes, len(items), verb):
            if outcome is None:
                self._left_out["seen"] += 1
            elif isinstance(outcome, NotAnImage):
                suffix = Path(str(items[position])).suffix.lower()
                self._others[suffix or "without an extension"] += 1
            elif isinstance(outcome, InputError):
                self.broken.append(str(outcome))
            else:
                yield Read(position, *outcome)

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

        return ImageSet.of(LazyImages(image, (len(given), *size, 3)), given.labels, given.classes)

    def _read(self, files: Mapping[str, Sequence[ImageItem]]) -> ImageSet:
        """A set that is too large for memory is only checked, and decoded again when it is used."""
        classes = sorted(files)
        items = [item for name in classes for item in files[name]]
        label_of = [label for label, name in enumerate(classes) for _ in files[name]]
        read: list[int] = []
        kept, found = None, np.empty((len(items), 2), dtype=np.int64)
        for position, (image, peak), own_digests in self.decoded(items):
            if not read and len(items) * image.nbytes <= image_set.MAX_RESIDENT_BYTES:
                kept = np.empty((len(items), *image.shape), dtype=np.uint8)
            if kept is not None:
                kept[len(read)] = image
            if self._settling and peak is not None:
                self._peaks.append(peak)
            found[len(read)] = own_digests
            read.append(position)
        self.refuse_broken("--data.skip_broken true")
        if not read:
            return ImageSet.empty(classes)
        labels, paths = torch.tensor([label_of[i] for i in read]), [items[i] for i in read]
        found_digests, lost = torch.from_numpy(found[: len(paths)]), set[int]()
        source: torch.Tensor | LazyImages
        if kept is None:
            again = partial(self._again, paths, found[:, digests.PIXELS], lost)
            source = LazyImages(again, (len(paths), *image.shape), lost)
        else:
            source = torch.from_numpy(kept[: len(paths)])
        return ImageSet.of(source, labels, classes, found_digests, [*map(str, paths)])

    def _again(
        self, paths: list[ImageItem], expected: np.ndarray, lost: set[int], row: int
    ) -> np.ndarray:
        """An image that was checked earlier. If it is gone and may be skipped, a blank one."""
        try:
            pixels = self._opened(paths[row])[0].pixels
            if digests.of_pixels(pixels) != expected[row]:
                raise BrokenImage(f"{paths[row]} has changed since the run began.")
        except (BrokenImage, NotAnImage) as error:
            if not self.skip_broken:
                raise BrokenImage(f"{error} Restore it, and the same command continues.") from error
            if row not in lost:
                lost.add(row)
                self.lost.append(str(paths[row]))
            return np.zeros((*(self.preprocessing.size or ()), 3), dtype=np.uint8)
        return pixels

    def _settle(self, height: int, width: int) -> None:
        if max(height, width) > MAX_SIDE:
            raise InputError(f"The first image measures {width}x{height}. Set --data.image_size.")
        self.preprocessing = replace(self.preprocessing, size=(height, width))

    def _attempt(self, item: ImageItem) -> tuple[Picture, tuple[int, int]] | InputError | None:
        """None is a file that is `seen`, which needs no decoding."""
        try:
            if self.seen and isinstance(item, str) and digests.of_file(item) in self.seen:
                return None
            picture, file = self._opened(item)
            pixels = digests.of_pixels(picture.pixels)
            return picture, (pixels if file is None else digests.of_file(file), pixels)
        except OSError as error:
            return BrokenImage(f"Cannot read the image {item}: {error.strerror}.")
        except (BrokenImage, NotAnImage) as error:
            return error.with_traceback(None)

    def _opened(self, item: ImageItem) -> tuple[Picture, str | bytes | None]:
        if isinstance(item, str):
            return decode(item, self.preprocessing), item
        try:
            file = file_of(image := item.get())
            return picture_of(image if file is None else file, self.preprocessing), file
        except InputError as error:
            raise BrokenImage(f"Cannot read {item}. {error}") from error


def _require_few(items: Sequence[ImageItem]) -> None:
    if len(items) > MAX_FILES:
        raise InputError(f"{len(items):,} files exceed the limit of {MAX_FILES:,}.")
