"""Keeping tensors equal across the processes of a distributed run. No-ops in a single process."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, distributed


def average(tensors: Iterable[Tensor]) -> None:
    """Replace each floating-point tensor by its mean over the processes."""

    def mean(flat: Tensor) -> None:
        distributed.all_reduce(flat)
        flat /= distributed.get_world_size()

    _exchange(tensors, mean)


def copy_first(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by the first process's.

    Results that every process computes for itself need this, as GPU kernels are not deterministic.
    """
    _exchange(tensors, partial(distributed.broadcast, src=0))


def wait() -> None:
    """Wait until every process has reached this call."""
    if distributed.is_available() and distributed.is_initialized():
        distributed.barrier()


@torch.no_grad()
def _exchange(tensors: Iterable[Tensor], collective: Callable[[Tensor], object]) -> None:
    if not (distributed.is_available() and distributed.is_initialized()):
        return
    by_type: dict[torch.dtype, list[Tensor]] = {}  # one exchange for each dtype
    for tensor in tensors:
        by_type.setdefault(tensor.dtype, []).append(tensor)
    for group in by_type.values():
        flat = torch.cat([tensor.flatten() for tensor in group])
        collective(flat)
        for tensor, part in zip(group, flat.split([t.numel() for t in group]), strict=True):
            tensor.copy_(part.view(tensor.shape))
