"""A run in progress."""

import hashlib
import time

import torch

from rp2f.data.module import Place, TaskData
from rp2f.errors import Stopped
from rp2f.methods import Method
from rp2f.results.settings import decisive
from rp2f.training.folder import RunFolder
from rp2f.training.progress import Progress
from rp2f.training.state import RunState


class Run:
    """What the callbacks share. They keep nothing of their own from one epoch to the next."""

    def __init__(
        self,
        method: Method,
        data: TaskData,
        state: RunState,
        folder: RunFolder,
        place: Place,
        progress: Progress,
    ) -> None:
        self.method = method
        self.data = data
        self.state = state
        self.folder = folder
        self.place = place
        self.progress = progress
        self._began = time.monotonic() - state.record.seconds

    def seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def reseed(self, *moment: int | str, alike: bool = False) -> None:
        """Derive all randomness from the seed and the moment, so that none needs saving.

        The data's generator is the same on every process. Torch's own, which drives dropout, is so
        only if `alike`.
        """
        key = (self.state.record.seed, self.state.lesson, *moment)
        self.data.generator.manual_seed(_digest(*key))
        torch.manual_seed(_digest(*key, 0 if alike else self.place.rank))

    def diverged(self, what: str, where: str) -> Stopped:
        checkpoint = self.folder.checkpoint
        kept = (
            f"The last good checkpoint is {checkpoint}."
            if checkpoint.exists()
            else "No epoch had finished, so there is no checkpoint."
        )
        return Stopped(
            f"Training diverged in {where}: {what} became NaN or infinite. {kept} "
            f"Try a lower {' or '.join(self._rates())}."
        )

    def _rates(self) -> list[str]:
        """The learning rates' flags. A method's own `lr` takes the place of the optimiser's."""
        flags = [f"--{key}" for key, value in decisive(self.state.record.config).items() if value]
        own = [f for f in flags if f.startswith("--method.") and f.endswith((".lr", "_lr"))]
        return own if "--method.lr" in own else ["--optimizer.lr", *own]


def _digest(*key: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())
