"""`tasks/N.pt`: what a run that keeps its tasks had trained after N of its lessons."""

import io
from pathlib import Path

import torch

from rp2f.atomic import write_atomically
from rp2f.errors import InputError
from rp2f.networks.copies import Copy, copies_in, restore_copies
from rp2f.networks.network import Network
from rp2f.storage.checkpoint import FORMAT


def kept_file(folder: Path, lessons: int) -> Path:
    return folder / f"{lessons}.pt"


def keep(file: Path, network: Network, *, whole: bool) -> None:
    """Write the encoder and its heads or, for a method that predicts in its own way, all of it."""
    state = network.state_dict()
    content = {
        "format": FORMAT,
        "tensors": {name: tensor for name, tensor in state.items() if whole or _predicts(name)},
        "copies": {path: [*copy] for path, copy in copies_in(network).items() if whole},
        "stored_numbers": sum(tensor.numel() for tensor in state.values()),
    }
    torch.save(content, buffer := io.BytesIO())
    write_atomically(file, buffer.getbuffer())


def restore_kept(file: Path, network: Network) -> int:
    """Give a network that has grown as far the kept tensors. Return how many numbers it had."""
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
        if content["format"] > FORMAT:
            raise InputError(f"{file} has format {content['format']}, which needs a newer rp2f.")
        restore_copies(network, {path: Copy(*copy) for path, copy in content["copies"].items()})
        missing, unexpected = network.load_state_dict(content["tensors"], strict=False)
        if unexpected or any(map(_predicts, missing)):
            raise KeyError
        return int(content["stored_numbers"])
    except (InputError, PermissionError):
        raise
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise InputError(f"{file} is damaged, or is from another run.") from error


def _predicts(name: str) -> bool:
    return name.startswith(("extractor.", "heads."))
