"""Read and write `tasks/N.pt`, the weights that `--keep_tasks` saves after N lessons."""

from pathlib import Path

import torch

from rp2f.errors import InputError
from rp2f.networks.copies import Copy, copies_in, restore_copies
from rp2f.networks.network import Network
from rp2f.storage.checkpoint import FORMAT, save_atomically

_REQUIRED = ("extractor.", "heads.")


def task_weights_path(folder: Path, lessons: int) -> Path:
    return folder / f"{lessons}.pt"


def save_task_weights(file: Path, network: Network, *, whole: bool) -> None:
    """Save the encoder and its heads, or the `whole` of a method that predicts in its own way."""
    state = network.state_dict()
    content = {
        "format": FORMAT,
        "tensors": {name: state[name] for name in state if whole or name.startswith(_REQUIRED)},
        "copies": {path: [*copy] for path, copy in copies_in(network).items() if whole},
        "stored_numbers": sum(tensor.numel() for tensor in state.values()),
    }
    save_atomically(file, content)


def load_task_weights(file: Path, network: Network) -> int:
    """Load the file into a network with as many heads. Return its count of stored numbers."""
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
        if content["format"] > FORMAT:
            raise InputError(f"{file} has format {content['format']}, which needs a newer rp2f.")
        restore_copies(network, {path: Copy(*copy) for path, copy in content["copies"].items()})
        missing, unexpected = network.load_state_dict(content["tensors"], strict=False)
        if unexpected or any(name.startswith(_REQUIRED) for name in missing):
            raise KeyError
        return int(content["stored_numbers"])
    except (InputError, PermissionError):
        raise
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise InputError(f"{file} is damaged, or is from another run.") from error
