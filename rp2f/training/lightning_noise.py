"""Keep Lightning from telling users of rp2f what they cannot act on."""

import logging
import warnings

_NOISE = (
    r".*isinstance\(treespec, LeafSpec\)",
    r"`broadcast_buffers` is deprecated",  # torch 2.11 lacks its successor
    r"Found .* in eval mode at the start of training",  # a teacher
    r"GPU available but not used",
    r"Grad strides do not match bucket view strides",
    r"The number of training batches .* is smaller than the logging interval",
    r"The `srun` command is available on your system but is not used",
)


def quieten_lightning() -> None:
    for logger in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(logger).setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
