"""Read and write checkpoints: Lightning's, with a model's metadata and its run's state added."""

import io
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.images.preprocessing import Preprocessing
from rp2f.index import digests
from rp2f.index.classes import ClassRegistry
from rp2f.storage.migrations.checkpoint import migrated_checkpoint
from rp2f.storage.results import checked, record_of, results_of
from rp2f.storage.schema import ModelMetadata, RunState, index_in, require_bounded, validate

FORMAT = 3
_KEY = "rp2f"


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's content, migrated to the current format and validated."""

    path: Path
    model: ModelMetadata
    tensors: dict[str, Tensor]  # under `method.`, `readouts.NAME.`, `photos.` and `statistics.`
    run: RunState | None
    lightning: dict[str, Any]  # Lightning's loops and optimisers, if it was written in mid-task
    folder: dict[str, Any] | None  # the content of `places.json`, if a migration found it inside
    format: int  # the file's format before any migration

    @property
    def registry(self) -> ClassRegistry:
        return self.model.registry(index_in(self.tensors))

    @classmethod
    def in_memory(cls, model: ModelMetadata, tensors: dict[str, Tensor]) -> "Checkpoint":
        return cls(Path("/(a model in memory)"), model, tensors, None, {}, None, FORMAT)

    def fingerprint(self) -> str:
        tensors = (self.tensors[name].contiguous() for name in sorted(self.tensors))
        content = (t.view(-1).view(torch.uint8).numpy().tobytes() for t in tensors if t.numel())
        return digests.short([repr((self.model.tasks, self.model.edits)).encode(), *content])


def write_checkpoint(
    path: Path,
    model: ModelMetadata,
    tensors: Mapping[str, Tensor],
    run: RunState | None = None,
    lightning: Mapping[str, Any] | None = None,
) -> None:
    own = {"format": FORMAT, "model": msgspec.to_builtins(model), "run": None}
    if run:
        position = {name: value for name, value in vars(run).items() if name != "record"}
        own["run"] = position | {"results": results_of(replace(run.record, config={}))}
    others = lightning or {"pytorch-lightning_version": version("lightning")}
    save_atomically(path, {**others, "state_dict": dict(tensors), _KEY: own})


def save_atomically(path: Path, content: dict[str, Any]) -> None:
    torch.save(content, buffer := io.BytesIO())
    write_atomically(path, buffer.getbuffer())


def require_replaceable(path: Path) -> None:
    """Refuse to write a checkpoint over a folder or over another kind of file."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.ckpt'}.")
    if path.exists() and path.stat().st_size and path.suffix != ".ckpt":
        try:
            read_checkpoint(path)
        except InputError:
            raise InputError(f"{path} would be overwritten, and is not a checkpoint.") from None


def checkpoint_path(model: str | os.PathLike[str]) -> Path:
    """Return the checkpoint's path, given either that or its run's folder."""
    path = Path(model).expanduser()
    return path / "checkpoints" / "last.ckpt" if path.is_dir() else path


def read_checkpoint(place: str | os.PathLike[str]) -> Checkpoint:
    path = checkpoint_path(place)
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        content = _load(path)
        own, tensors = content.pop(_KEY), content.pop("state_dict")
        model = checked(own["model"], ModelMetadata)
        model.preprocessing = checked(own["model"]["preprocessing"], Preprocessing)
        if run := own["run"]:
            run = checked(run | {"record": record_of(run["results"])}, RunState)
        validate(model, run, tensors)
        return Checkpoint(path, model, tensors, run, content, own.get("folder"), own["format"])
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except PermissionError:
        raise
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise InputError(f"{path} is damaged, or is not an rp2f checkpoint.") from error


def _load(path: Path) -> dict[str, Any]:
    """Return the file's content in the current format."""
    with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums
        unpacked = sum(entry.file_size for entry in archive.infolist())
        # torch.save never compresses, so it did not write a file that unpacks to a larger size.
        if unpacked > path.stat().st_size or archive.testzip() is not None:
            raise zipfile.BadZipFile
    content = torch.load(path, map_location="cpu", weights_only=True)
    if (stated := content[_KEY]["format"]) > FORMAT:
        raise InputError(f"It has format {stated}, which needs a newer rp2f.")
    require_bounded(content[_KEY], content["state_dict"].values(), unpacked)
    return migrated_checkpoint(content, stated)
