"""The checkpoint file: Lightning's, with the run's state under one more key."""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.data import digests
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.training.inspection import inspect, require_backed
from rp2f.training.migration import from_format_1
from rp2f.training.state import RunState

FORMAT = 2
_KEY = "rp2f"


@dataclass(frozen=True)
class Saved:
    """A checkpoint that has been read, and the modules that its user lets it import."""

    path: Path
    state: RunState
    weights: dict[str, Tensor]
    trust: Sequence[str] = ()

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
        unfit = InputError(f"The weights in {self.path} do not fit its own settings.")
        classes, numbers = sum(map(len, tasks)), sum(map(Tensor.numel, self.weights.values()))
        if classes * method.extractor.features > numbers:
            raise unfit
        with torch.random.fork_rng(devices=[]):
            method.check(classes, size)
            method.grow(map(len, tasks), size)
        try:
            method.load_state_dict(self.weights)
        except RuntimeError as error:
            raise unfit from error
        for name, weight in method.named_parameters():
            weight.requires_grad_(bool(self.state.trainable.get(name, weight.requires_grad)))

    def fingerprint(self) -> str:
        """Of the weights."""
        tensors = (self.weights[name].contiguous() for name in sorted(self.weights))
        return digests.short(each.view(-1).view(torch.uint8).numpy().tobytes() for each in tensors)


def embed(checkpoint: dict[str, Any], state: RunState) -> None:
    checkpoint[_KEY] = {"format": FORMAT, "state": asdict(state)}


def read_checkpoint(path: Path, trust: Sequence[str] = ()) -> Saved:
    if path.is_dir():
        raise InputError(f"{path} is a folder. A run's checkpoint is checkpoints/last.ckpt in it.")
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        checkpoint = _load(path)
        weights = {k.removeprefix("method."): v for k, v in checkpoint["state_dict"].items()}
        state = RunState.from_dict(checkpoint[_KEY]["state"])
        inspect(state, weights, path.stat().st_size)
        return Saved(path, state, weights, trust)
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except PermissionError:
        raise
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise InputError(f"{path} is damaged, or is not an rp2f checkpoint.") from error


def _load(path: Path) -> dict[str, Any]:
    """The file's content, in today's format."""
    with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > path.stat().st_size or archive.testzip() is not None:  # torch never packs
            raise zipfile.BadZipFile
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    version, state = checkpoint[_KEY]["format"], checkpoint[_KEY]["state"]
    if version > FORMAT:
        raise InputError(f"It has format {version}, which needs a newer rp2f.")
    require_backed(checkpoint["state_dict"].values(), unpacked)
    if version < 2:
        state = from_format_1(state, checkpoint["state_dict"])
    return checkpoint | {_KEY: {"format": FORMAT, "state": state}}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving goes through TMPDIR, which is not atomic across file systems."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_atomically(Path(path), content.getbuffer())

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        return _load(Path(path))
