import gc
import os
from unittest.mock import patch

import pytest
import timm
import torch
from filelock import FileLock
from tensorboard.summary.writer import event_file_writer

from harness import METHODS, succeed, tiny_fit, write_folders
from photo_sets import adapter_fit, album
from rp2f.training.loggers import RunTensorBoard

torch.set_num_threads(1)  # as in the subprocesses, whose results must match bit for bit

# Tests restart a run within one second and process. Its event files then differ in this counter
# alone, and TensorBoard would read number 10 before number 9.
event_file_writer._global_uid = event_file_writer.AtomicCounter(10**6)

LOG_MATRICES = RunTensorBoard.log_matrices


@pytest.fixture(autouse=True, scope="session")
def _no_pictures():
    """TensorBoard's pictures take a third of a tiny run. Only `finished("rp2f")` draws them."""
    with patch.object(RunTensorBoard, "log_matrices", lambda board: None):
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
def made_once(tmp_path_factory):
    """Gives a named folder that the first of pytest's workers to ask for it fills."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def made(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                fill(shared / name)
                done.touch()
        return shared / name

    return made


@pytest.fixture(scope="session")
def images(made_once):
    return made_once("images", write_folders)


@pytest.fixture(scope="session")
def finished(images, made_once):
    """The folder of an undisturbed `tiny_fit` of a method. Tests must not change it."""

    def run(method="rp2f"):
        drawing = LOG_MATRICES if method == "rp2f" else RunTensorBoard.log_matrices
        with patch.object(RunTensorBoard, "log_matrices", drawing):
            return made_once(
                f"run-{method}", lambda folder: succeed(*tiny_fit(images, folder, *METHODS[method]))
            )

    return run


@pytest.fixture(scope="session")
def weights(made_once):
    """A file with the random weights of a tiny ViT."""

    def fill(file):
        torch.manual_seed(0)
        torch.save(timm.create_model("test_vit").state_dict(), file)

    return made_once("weights.pth", fill)


@pytest.fixture(scope="session")
def adapted(weights, made_once):
    """A folder with `photos` of two classes, and the run `v1` of the default method on them."""

    def fill(folder):
        succeed(*adapter_fit(weights, album(folder / "photos", ant=24, bee=24), folder / "v1"))

    return made_once("adapted", fill)
