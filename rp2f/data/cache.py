"""A frozen encoder's features, kept on disk between runs.

Each file holds some images' features under one encoder, and never changes once it is written. So
any number of runs can share a folder, also on a file system without locks.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from io import BytesIO
from itertools import accumulate, chain
from pathlib import Path

import torch
from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.config.options import Pooling
from rp2f.index import digests
from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import batch_norms
from rp2f.networks.pretrained import Pretrained

MAX_BYTES = 2**32
_SUFFIX = ".features"
_IMAGES_PER_FILE = 1024


@contextmanager
def cached_on_disk(encoder: Backbone, grids: Sequence[int], folder: str | None) -> Iterator[None]:
    """Cache the encoder's features within this block, in which the encoder must not change.

    The weights alone must determine the features. So nothing is cached for a user's own backbone,
    or for one with BatchNorm, whose statistics a read-out may replace.
    """
    if folder is None or type(encoder) is not Pretrained or batch_norms(encoder):
        yield
        return
    cache = _Cache(encoder, grids, Path(folder).expanduser())
    encoder.remembered = cache.parts
    try:
        yield
    finally:
        encoder.remembered = None
        cache.flush()


class _Cache:
    def __init__(self, encoder: Pretrained, grids: Sequence[int], folder: Path) -> None:
        self.encoder, self.grids, self.folder = encoder, grids, folder
        library, tensors = encoder.name.partition("/")[0], encoder.state_dict().values()
        metadata = (encoder.name, [*grids], version(library), next(iter(tensors)).device.type)
        weights = (tensor.cpu().numpy().tobytes() for tensor in tensors)
        self.name = digests.short(chain([repr(metadata).encode()], weights))
        # Features come in parts, one tensor for each pooled stage of the encoder.
        self.known: dict[int, tuple[Sequence[Tensor], int]] = {}  # by key: parts, and a row of them
        self.waiting: list[tuple[Tensor, ...]] = []  # batches of keys and parts, not yet written
        for file in folder.glob(f"{self.name}-*{_SUFFIX}"):
            self._open(file)

    def parts(self, images: Tensor) -> list[Tensor]:
        keys = [digests.of_pixels(image) for image in images.cpu().numpy()]
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            parts = self.encoder.parts({}, images[new], Pooling(self.grids))
            self.waiting.append((torch.tensor(keys)[new], *(part.cpu() for part in parts)))
            self._index(*self.waiting[-1])
        found = ([part[row] for part in held] for held, row in map(self.known.__getitem__, keys))
        parts = [torch.stack(rows).to(images.device) for rows in zip(*found, strict=True)]
        if sum(len(batch[0]) for batch in self.waiting) >= _IMAGES_PER_FILE:
            self.flush()
        return parts

    def flush(self) -> None:
        if self.waiting:
            columns, self.waiting = [*map(torch.cat, zip(*self.waiting, strict=True))], []
            torch.save(columns, content := BytesIO())
            file = self.folder / f"{self.name}-{uuid.uuid4().hex}{_SUFFIX}"
            write_atomically(file, content.getbuffer())
            self._open(file)
            self._trim()

    def _index(self, keys: Tensor, *parts: Tensor) -> None:
        self.known |= {key: (parts, row) for row, key in enumerate(keys.tolist())}

    def _open(self, file: Path) -> None:
        with suppress(Exception):  # it is damaged, or another run has just deleted it
            self._index(*torch.load(file, weights_only=True, mmap=True))
            os.utime(file)

    def _trim(self) -> None:
        """Delete the least recently used files, down to `MAX_BYTES`."""
        with suppress(OSError):  # another run is deleting them too
            files = {file: file.stat() for file in self.folder.glob(f"*{_SUFFIX}")}
            newest = sorted(files, key=lambda file: -files[file].st_mtime_ns)
            totals = accumulate(files[file].st_size for file in newest)
            for file, total in zip(newest, totals, strict=True):
                if total > MAX_BYTES:
                    file.unlink()
