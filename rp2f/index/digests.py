"""Knowing an image by its content, under any name and in any folder.

An image has two 64-bit digests. Its file's is the same for every model and every decoder. That of
the pixels which the network sees survives a change of metadata or of lossless format.
"""

import hashlib
import io
from collections.abc import Iterable, Mapping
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
    """One digest of many things, for people to compare."""
    digest = _hash()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:12]


def fingerprint(classes: Mapping[str, Tensor], column: int) -> str:
    """Equal for the same images in the same classes, whatever their names and order."""
    names = sorted(classes)
    parts = (f"{n!r}".encode() + np.sort(classes[n][:, column].numpy()).tobytes() for n in names)
    return f"{counted(sum(map(len, classes.values())), 'image')} ({short(parts)})"


class DigestSet:
    """The digests of the images that no score may include."""

    def __init__(self, digests: Iterable[Tensor] = ()) -> None:
        flat = [torch.empty(0, dtype=torch.long), *(each.flatten() for each in digests)]
        self._sorted = np.sort(torch.cat(flat).numpy())

    def including(self, more: list[int]) -> "DigestSet":
        return DigestSet([torch.from_numpy(self._sorted), torch.tensor(more, dtype=torch.long)])

    def __len__(self) -> int:
        return len(self._sorted)

    def __contains__(self, digest: int) -> bool:
        return bool(self._holds(np.int64(digest)))

    def among(self, digests: Tensor) -> Tensor:
        """Which images have either digest here."""
        return torch.from_numpy(self._holds(digests.numpy()).any(axis=1))

    def _holds(self, values: np.ndarray | np.int64) -> np.ndarray:
        ordered = self._sorted
        return np.asarray(ordered.searchsorted(values) < ordered.searchsorted(values, "right"))
