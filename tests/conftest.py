import gc
from functools import cache
from unittest.mock import patch

import pytest
import torch
from tensorboard.summary.writer import event_file_writer

from harness import METHODS, succeed, tiny_fit, write_folders
from rp2f.training.board import Board

torch.set_num_threads(1)  # as in the subprocesses, whose results must match bit for bit

# Tests restart a run within one second and process. Its event files then differ in this counter
# alone, and TensorBoard would read number 10 before number 9.
event_file_writer._global_uid = event_file_writer.AtomicCounter(10**6)

LOG_MATRICES = Board.log_matrices


@pytest.fixture(autouse=True, scope="session")
def _no_pictures():
    """TensorBoard's pictures take a third of a tiny run. Only `finished("rp2f")` draws them."""
    with patch.object(Board, "log_matrices", lambda board: None):
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_waiting():
    """For the disk, or for searches of the libraries' objects for garbage."""
    gc.freeze()
    gc.set_threshold(50_000)
    with patch("os.fsync"):
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def finished(images, tmp_path_factory):
    """The folder of an undisturbed `tiny_fit` of a method. Tests must not change it."""

    @cache
    def run(method="rp2f"):
        folder = tmp_path_factory.mktemp(method)
        drawing = LOG_MATRICES if method == "rp2f" else Board.log_matrices
        with patch.object(Board, "log_matrices", drawing):
            succeed(*tiny_fit(images, folder, *METHODS[method]))
        return folder

    return run
