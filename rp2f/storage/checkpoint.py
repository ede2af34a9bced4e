"""The checkpoint file: Lightning's, with a model's description and its run's state added."""

import io
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.index import digests
from rp2f.index.classes import ClassRegistry
from rp2f.storage.migrations.checkpoint import migrated_checkpoint
from rp2f.storage.schema import ModelMetadata, RunState, index_in, inspect, require_bounded

FORMAT = 3
_KEY = "rp2f"


@dataclass(frozen=True)
class Checkpoint:
    """One that has been migrated and checked."""

    path: Path
    model: ModelMetadata
    tensors: dict[str, Tensor]  # under `method.`, `readouts.NAME.`, `photos.` and `statistics.`
    run: RunState | None
    lightning: dict[str, Any]  # its loops and optimisers, if a phase was under way
    folder: dict[str, Any] | None  # what `places.json` would hold, if the file has that itself
    format: int  # the one that the file has

    @property
    def registry(self) -> ClassRegistry:
        return self.model.registry(index_in(self.tensors))

    @classmethod
    def in_memory(cls, model: ModelMetadata, tensors: dict[str, Tensor]) -> "Checkpoint":
        return cls(Path("/(a model in memory)"), model, tensors, None, {}, None, FORMAT)

    def fingerprint(self) -> str:
        tensors = (self.tensors[name].contiguous() for name in sorted(self.tensors))
        content = (
            each.view(-1).view(torch.uint8).numpy().tobytes() for each in tensors if each.numel()
        )
        return digests.short([repr((self.model.tasks, self.model.edits)).encode(), *content])


def write_checkpoint(
    path: Path,
    model: ModelMetadata,
    tensors: Mapping[str, Tensor],
    run: RunState | None = None,
    lightning: Mapping[str, Any] | None = None,
) -> None:
    own = {"format": FORMAT, "model": model.written(), "run": run and run.written()}
    others = lightning or {"pytorch-lightning_version": version("lightning")}
    torch.save({**others, "state_dict": dict(tensors), _KEY: own}, content := io.BytesIO())
    write_atomically(path, content.getbuffer())


def require_replaceable(path: Path) -> None:
    """Refuse a place for a checkpoint if something else of value is there."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.ckpt'}.")
    if path.exists() and path.stat().st_size and path.suffix != ".ckpt":
        try:
            read_checkpoint(path)
        except InputError:
            raise InputError(f"{path} is no rp2f checkpoint, and would be overwritten.") from None


def checkpoint_path(model: str | os.PathLike[str]) -> Path:
    """The checkpoint, given it or its run's folder."""
    path = Path(model).expanduser()
    return path / "checkpoints" / "last.ckpt" if path.is_dir() else path


def read_checkpoint(place: str | os.PathLike[str]) -> Checkpoint:
    path = checkpoint_path(place)
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        content = _load(path)
        own, tensors = content.pop(_KEY), content.pop("state_dict")
        model, run = ModelMetadata.read(own["model"]), own["run"] and RunState.read(own["run"])
        inspect(model, run, tensors)
        return Checkpoint(path, model, tensors, run, content, own.get("folder"), own["format"])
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
    content = torch.load(path, map_location="cpu", weights_only=True)
    if (stated := content[_KEY]["format"]) > FORMAT:
        raise InputError(f"It has format {stated}, which needs a newer rp2f.")
    require_bounded(content[_KEY], content["state_dict"].values(), unpacked)
    return migrated_checkpoint(content, stated)
