"""Decoding image files into an `ImageSet`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rp2f.config.options import MAX_SIDE
from rp2f.console import progress
from rp2f.errors import InputError
from rp2f.images.bit_depth import common_bits
from rp2f.images.decoding import BrokenImage, NotAnImage, Picture, decode, prepare
from rp2f.images.inputs import Files, ImageItem, decode_input, file_of
from rp2f.images.preprocessing import Preprocessing
from rp2f.index import digests, image_set
from rp2f.index.image_index import hash_fraction
from rp2f.index.image_set import ImageSet, LazyImages, in_threads
from rp2f.index.notes import MOST_NAMED, InputNotes

MAX_FILES = 20_000_000

_Digests = tuple[int, int]  # of the file, and of the pixels


class ImageReader(InputNotes):
    """Decodes images at one size: that of `preprocessing`, or else that of the first image."""

    def __init__(
        self, preprocessing: Preprocessing | None = None, skip_broken: bool = False
    ) -> None:
        super().__init__()
        self.preprocessing = preprocessing or Preprocessing()
        self.skip_broken = skip_broken
        self.may_download = True
        self.seen = digests.DigestSet()  # these images are left out of whatever is read
        self._peaks: list[int] | None = None  # within `training`, each 16-bit image's largest value

    @contextmanager
    def detecting_bit_depth(self) -> Iterator[None]:
        """Let the images that are read within this block decide the bit depth, if none is set."""
        self._peaks = []
        yield
        if self._peaks:
            self.note(
                f"16-bit images are read with a range of {self.preprocessing.bits} bits. "
                f"The largest value among the training images is {max(self._peaks):,}."
            )
        self._peaks = None

    def read(self, files: Files, *, may_be_gone: bool = False) -> ImageSet:
        """Decode each class's files. With `may_be_gone`, unreadable ones are only counted."""
        if self._peaks is None or self.preprocessing.bits:
            return self._read(files, may_be_gone)
        # Only decoding shows the bit depth. Assume 16 bits, and decode again if there are fewer.
        faults = [*self.broken], self.non_images.copy()
        self.preprocessing = replace(self.preprocessing, bits=16)
        images = self._read(files, may_be_gone)
        bits = common_bits(self._peaks) if self._peaks else None
        self.preprocessing = replace(self.preprocessing, bits=bits)
        if bits in (None, 16):
            return images
        self.broken, self.non_images = faults
        return self._read(files, may_be_gone)

    def unseen(self, images: ImageSet, *, keep_duplicates: bool = False) -> ImageSet:
        """Leave out the images that are in `seen`, and duplicates."""
        images = images.with_digests()
        fresh = images.take(~self.seen.among(images.digests))
        self.already_seen += len(images) - len(fresh)
        return fresh if keep_duplicates else self.without_duplicates(fresh)

    def without_duplicates(self, images: ImageSet) -> ImageSet:
        """Keep one copy of an image in each class: the file with the highest hash fraction."""
        fractions = hash_fraction(images.digests[:, digests.FILE])
        order = fractions.argsort(descending=True, stable=True)
        pairs = torch.stack([images.labels, images.keys], dim=1)[order]
        firsts = order[np.unique(pairs.numpy(), axis=0, return_index=True)[1]].sort().values
        self.duplicates += len(images) - len(firsts)
        return images.take(firsts)

    def decoded(
        self, items: Sequence[ImageItem], verb: str = "Reading"
    ) -> Iterator[tuple[int, Picture, _Digests]]:
        """Yield each readable image with its position and digests, and note the other files."""
        _require_few(items)
        for item in items:
            if self.preprocessing.size is not None:
                break
            if isinstance(first := self._attempt(item), tuple):
                self._set_size(*first[0].pixels.shape[:2])
        outcomes = enumerate(in_threads(self._attempt, items))
        for position, outcome in progress(outcomes, len(items), verb):
            if outcome is None:
                self.already_seen += 1
            elif isinstance(outcome, NotAnImage):
                suffix = Path(str(items[position])).suffix.lower()
                self.non_images[suffix or "without an extension"] += 1
            elif isinstance(outcome, InputError):
                self.broken.append(str(outcome))
            else:
                yield position, *outcome

    def refuse_broken(self, option: str) -> None:
        """Raise if any image was broken, unless they may be skipped, as `option` would allow."""
        if self.broken and not self.skip_broken:
            unnamed = len(self.broken) - MOST_NAMED
            which = "it" if len(self.broken) == 1 else "them"
            more = f" and {unnamed:,} more" if unnamed > 0 else ""
            advice = f"Repair or remove {which}{more}, or pass {option}."
            raise InputError("\n".join([*self.broken[:MOST_NAMED], advice]))

    def adapt(self, given: ImageSet) -> ImageSet:
        """Crop and scale images that are already in memory, exactly as their files would be."""
        if self.preprocessing.size is None:
            self._set_size(*given.size)
        preprocessing, size = self.preprocessing, self.preprocessing.size
        if size is None or (size, preprocessing.crop) == (given.size, 1):
            return given

        def image(row: int) -> np.ndarray:
            pixels = given[torch.tensor([row])][0].numpy()
            return prepare(Image.fromarray(pixels), preprocessing).pixels

        return ImageSet.of(LazyImages(image, (len(given), *size, 3)), given.labels, given.classes)

    def _read(self, files: Files, may_be_gone: bool) -> ImageSet:
        """Decode every file. A set too large for memory is decoded again whenever it is used."""
        classes, broken_before = sorted(files), len(self.broken)
        items = [item for name in classes for item in files[name]]
        label_of = [label for label, name in enumerate(classes) for _ in files[name]]
        read: list[int] = []  # the positions of the items that could be decoded
        pixels, found = None, np.empty((len(items), 2), dtype=np.int64)
        for position, (image, peak), image_digests in self.decoded(items):
            if not read and len(items) * image.nbytes <= image_set.MAX_RESIDENT_BYTES:
                pixels = np.empty((len(items), *image.shape), dtype=np.uint8)
            if pixels is not None:
                pixels[len(read)] = image
            if self._peaks is not None and peak is not None:
                self._peaks.append(peak)
            found[len(read)] = image_digests
            read.append(position)
        if may_be_gone:
            self.gone += len(self.broken) - broken_before
            del self.broken[broken_before:]
        else:
            self.refuse_broken("--data.skip_broken true")
        if not read:
            return ImageSet.empty(classes)
        labels, items = torch.tensor([label_of[i] for i in read]), [items[i] for i in read]
        found, lost = found[: len(read)], set[int]()
        again = partial(self._decode_again, items, found[:, digests.PIXELS], lost)
        lazy = LazyImages(again, (len(read), *image.shape), lost)
        source = lazy if pixels is None else torch.from_numpy(pixels[: len(read)])
        rows, names = torch.arange(len(read)), [*map(str, items)]
        return ImageSet(source, rows, labels, classes, torch.from_numpy(found), names)

    def _decode_again(
        self, items: list[ImageItem], expected: np.ndarray, lost: set[int], row: int
    ) -> np.ndarray:
        """Decode an image that was checked earlier. A lost one that may be skipped is blank."""
        try:
            pixels = self._decode(items[row])[0].pixels
            if digests.of_pixels(pixels) != expected[row]:
                raise BrokenImage(f"{items[row]} has changed since the run began.")
        except (BrokenImage, NotAnImage) as error:
            if not self.skip_broken:
                raise BrokenImage(f"{error} Restore it, and the same command continues.") from error
            if row not in lost:
                lost.add(row)
                self.lost.append(str(items[row]))
            return np.zeros((*(self.preprocessing.size or ()), 3), dtype=np.uint8)
        return pixels

    def _set_size(self, height: int, width: int) -> None:
        if max(height, width) > MAX_SIDE:
            raise InputError(f"The first image measures {width}x{height}. Set --data.image_size.")
        self.preprocessing = replace(self.preprocessing, size=(height, width))

    def _attempt(self, item: ImageItem) -> tuple[Picture, _Digests] | InputError | None:
        """Return the image and its digests, or its error, or None for a file that is in `seen`."""
        try:
            if self.seen and isinstance(item, str) and digests.of_file(item) in self.seen:
                return None
            picture, file = self._decode(item)
            pixels = digests.of_pixels(picture.pixels)
            return picture, (pixels if file is None else digests.of_file(file), pixels)
        except OSError as error:
            return BrokenImage(f"Cannot read the image {item}: {error.strerror}.")
        except (BrokenImage, NotAnImage) as error:
            return error.with_traceback(None)

    def _decode(self, item: ImageItem) -> tuple[Picture, str | bytes | None]:
        """Return the image, and the path or content of its file if it has one."""
        if isinstance(item, str):
            return decode(item, self.preprocessing), item
        try:
            file = file_of(image := item.get())
            return decode_input(image if file is None else file, self.preprocessing), file
        except InputError as error:
            raise BrokenImage(f"Cannot read {item}. {error}") from error


def file_digests(items: Sequence[ImageItem]) -> torch.Tensor:
    """Hash files without decoding them. An item that is not a readable file gets 0."""

    def digest(item: ImageItem) -> int:
        with suppress(OSError):
            if isinstance(item, str) and Path(item).is_file():
                return digests.of_file(item)
        return 0

    _require_few(items)
    found = progress(in_threads(digest, items), len(items), "Recognising")
    return torch.tensor([*found], dtype=torch.long)


def _require_few(items: Sequence[ImageItem]) -> None:
    if len(items) > MAX_FILES:
        raise InputError(f"{len(items):,} files exceed the limit of {MAX_FILES:,}.")
