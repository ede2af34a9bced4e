"""Identifying an image by its content, under any name and in any folder.

An image has two 64-bit digests. The digest of its file is the same for every model and decoder.
The digest of the pixels that the network sees survives a change of metadata or of lossless format.
"""

import hashlib
import io
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rp2f.errors import counted

FILE, PIXELS = 0, 1  # the columns of an int64 tensor [N, 2] of digests

_hash = partial(hashlib.blake2b, digest_size=8)


def of_file(path: str | Path | bytes) -> int:
    with io.BytesIO(path) if isinstance(path, bytes) else Path(path).open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, _hash).digest(), signed=True)


def of_pixels(pixels: np.ndarray) -> int:
    return int.from_bytes(_hash(pixels.tobytes()).digest(), signed=True)


def short(parts: Iterable[bytes]) -> str:
    """Return one short hexadecimal digest of many parts, for people to compare."""
    digest = _hash()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:12]


def fingerprint(digests: Tensor, labels: Tensor, classes: Sequence[str]) -> str:
    """Return a text that identifies these images in these classes, whatever their order."""
    groups = digests[labels.argsort()].split(labels.bincount(minlength=len(classes)).tolist())
    by_name = dict(zip(classes, groups, strict=True))
    parts = (repr(n).encode() + np.sort(by_name[n].numpy()).tobytes() for n in sorted(classes))
    return f"{counted(len(labels), 'image')} ({short(parts)})"


class DigestSet:
    """A set of digests, kept as a sorted array so that millions take little memory."""

    def __init__(self, digests: Iterable[Tensor] = ()) -> None:
        flat = [torch.empty(0, dtype=torch.long), *(each.flatten() for each in digests)]
        self._sorted = np.sort(torch.cat(flat).numpy())

    def including(self, more: list[int]) -> "DigestSet":
        return DigestSet([torch.from_numpy(self._sorted), torch.tensor(more, dtype=torch.long)])

    def __len__(self) -> int:
        return len(self._sorted)

    def __contains__(self, digest: int) -> bool:
        return bool(self._sorted.searchsorted(digest) < self._sorted.searchsorted(digest, "right"))

    def among(self, digests: Tensor) -> Tensor:
        """Mark the images that have any of their digests in this set."""
        return torch.isin(digests, torch.from_numpy(self._sorted)).any(dim=1)
