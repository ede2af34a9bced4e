"""The checkpoint file: Lightning's, with the run's state under one more key."""

import io
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.training.state import RunState

FORMAT = 1
_KEY = "rp2f"


@dataclass(frozen=True)
class Saved:
    """A checkpoint that has been read."""

    path: Path
    state: RunState
    weights: dict[str, Tensor]

    @property
    def tasks(self) -> list[list[str]]:
        """The tasks that the model can answer for: those finished, or else those begun."""
        return self.state.record.tasks[: self.state.record.learnt or self.state.heads]

    @property
    def mid_task(self) -> bool:
        return self.state.heads > self.state.record.learnt

    def restore(self, method: Method) -> None:
        """Grow a newly built method to the saved tasks and give it the saved weights."""
        tasks, size = self.state.record.tasks[: self.state.heads], self.state.preprocessing.size
        assert size is not None
        with torch.random.fork_rng(devices=[]):
            method.grow(map(len, tasks), size)
        try:
            method.load_state_dict(self.weights)
        except RuntimeError as error:
            raise InputError(f"The weights in {self.path} do not fit its own settings.") from error


def embed(checkpoint: dict[str, Any], state: RunState) -> None:
    checkpoint[_KEY] = {"format": FORMAT, "state": asdict(state)}


def read_checkpoint(path: Path) -> Saved:
    if path.is_dir():
        raise InputError(f"{path} is a folder. A run's checkpoint is checkpoints/last.ckpt in it.")
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint[_KEY]["format"]
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, which needs a newer rp2f.")
        weights = {k.removeprefix("method."): v for k, v in checkpoint["state_dict"].items()}
        return Saved(path, RunState.from_dict(checkpoint[_KEY]["state"]), weights)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise InputError(f"{path} is damaged, or is not an rp2f checkpoint.") from error


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving goes through TMPDIR, which is not atomic across file systems."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getbuffer())
