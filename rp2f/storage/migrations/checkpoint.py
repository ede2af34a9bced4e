"""Migrate checkpoints. In format 1 the method held the read-out, and the file held data paths."""

import math
from typing import Any

import torch
from torch import Tensor

from rp2f.config.settings import is_stored_with_model, selected
from rp2f.index.image_index import ImageIndex
from rp2f.maths.gaussian import Moments
from rp2f.readouts.class_statistics import ClassStatistics
from rp2f.storage.migrations.results import readout_of, results_from_format_1, results_from_format_2
from rp2f.storage.migrations.settings import READOUT_OF_FORMAT_2, settings_from_format_2
from rp2f.storage.schema import STATISTICS_PREFIX, index_tensors

_OWN_PREDICTION = ("EFT", "FAS", "MIND", "DCPOC")  # methods without a plain encoder and heads
_FOUR_STAGE_DEPTHS = (10, 18, 34)


def migrated_checkpoint(checkpoint: dict[str, Any], stated: int) -> dict[str, Any]:
    """Convert the content to the current format. Its `format` key remains the `stated` one."""
    checkpoint = _from_format_1(checkpoint) if stated < 2 else checkpoint
    own = checkpoint["rp2f"]
    if stated < 3:
        own["model"]["settings"] = settings_from_format_2(own["model"]["settings"])
        own["model"]["readout"] = READOUT_OF_FORMAT_2 | own["model"]["readout"]
        own["model"]["mid_update"] = False
        _add_axes(checkpoint["state_dict"])
        if own["run"]:
            own["run"]["results"] = results_from_format_2(own["run"]["results"])
    own["format"] = stated
    return checkpoint


def _add_axes(tensors: dict[str, Tensor]) -> None:
    """Add empty axes and staleness to the class statistics, and to an unfinished stream's copy."""
    for prefix in (STATISTICS_PREFIX, "readouts.fitted.drift.statistics."):
        if (sums := tensors.get(f"{prefix}sums")) is not None:
            tensors[f"{prefix}axes"] = torch.zeros(len(sums), 0, sums.shape[1])
            tensors[f"{prefix}staleness"] = torch.zeros(len(sums), dtype=torch.float64)


def _from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Convert to format 2. What is now in `places.json` goes under the key `folder`."""
    state, tensors = checkpoint["rp2f"]["state"], checkpoint["state_dict"]
    scores = {key: {"matrix": matrix} for key, matrix in state["record"]["matrices"].items()}
    results = results_from_format_1(state["record"] | scores)
    config = results["config"]
    package, _, method = config["method"]["class_path"].rpartition(".")
    method = method if package.startswith("rp2f.") else ""
    readout, options = readout_of(config), dict(config["readout"])
    if config["backbone"]["class_path"] != "rp2f.networks.ResNet" or not options["wide_features"]:
        options["grids"] = []
    elif options["grids"] is None:
        options["grids"] = [2, 3, 3]

    rows = scores["task_il"]["matrix"]
    learnt = len(rows[-1]) if rows else 0
    if method == "RP2F":
        _rescale_importance(state, tensors, learnt)
        # In the middle of a task it predicted with the encoder from before, statistics included.
        for name in [name for name in tensors if name.startswith("method.old_state.")]:
            tensors[name.replace("method.old_state", f"readouts.{readout}.before")] = tensors[name]
    if method in ("RP2F", "Frozen"):
        _separate_heads(checkpoint, config, learnt if readout == "fitted" else 0)
    _rename(tensors, "method.statistics.", f"readouts.{readout}.task_statistics.")
    _rename(tensors, "method.before_task.", "readouts.native.before.")
    _sum_up_gaussians(tensors)
    tensors |= index_tensors(ImageIndex.empty())

    places = [
        {
            "dataset": each["dataset"],
            "root": each["root"],
            "unrecorded": each["classes"],
            "held_out": each["held_out"] if each["dataset"] == "folders" else None,
        }
        for each in state["origins"]
    ]
    bits = 16 if any(place["dataset"] == "folders" for place in places) else None
    heads = {"temperature": 0.1 if method in ("PASS", "PRAKA") else 1.0}
    heads["trained"] = method != "Frozen"
    settings = selected(config, is_stored_with_model)
    if settings["backbone"]["class_path"] == "rp2f.networks.Pretrained":
        settings["backbone"]["init_args"].pop("weights", None)  # a checkpoint holds no path
    model = {
        "method": results["method"],
        "tasks": results["tasks"][: state["heads"]],
        "learnt": learnt,
        "lessons": results["tasks"][: state["heads"]],
        "edits": [],
        "preprocessing": state["preprocessing"] | {"bits": bits, "crop_mode": "center"},
        "settings": settings,
        "readouts": [readout],
        "readout": options,
        "heads": heads if method and method not in _OWN_PREDICTION else None,
        "sources": places,  # only `dataset` and `unrecorded` are read
        "trainable": {},
        "copies": {},
    }
    run = {name: state[name] for name in ("lesson", "phase", "epoch", "step")}
    run["results"] = results
    folder = {"format": 2, "settings": config, "places": places}
    return checkpoint | {"rp2f": {"model": model, "run": run, "folder": folder}}


def _separate_heads(checkpoint: dict[str, Any], config: dict[str, Any], fitted: int) -> None:
    """Copy the first `fitted` heads to the read-out, and cut the method's to the last stage."""
    tensors: dict[str, Tensor] = checkpoint["state_dict"]
    own = "readouts.fitted."
    _rename(tensors, "method.gaussians.", f"{own}gaussians.")
    if fitted:
        for part in ("weight", "bias"):
            each = [tensors[f"method.heads.tasks.{task}.{part}"] for task in range(fitted)]
            tensors[f"{own}heads.{part}"] = torch.cat(each)

    if config["backbone"]["class_path"] == "rp2f.networks.ResNet":
        sizes = config["backbone"]["init_args"]
        width = sizes["width"] * (8 if sizes["depth"] in _FOUR_STAGE_DEPTHS else 4)
        entries = [(tensors, name) for name in tensors if name.startswith("method.heads.")]
        for optimizer in checkpoint["optimizer_states"]:
            entries += [(state, name) for state in optimizer["state"].values() for name in state]
        for owner, name in entries:
            if isinstance(owner[name], Tensor) and owner[name].dim() == 2:
                owner[name] = owner[name][:, :width].clone()


def _sum_up_gaussians(tensors: dict[str, Tensor]) -> None:
    """Turn means and covariance into sums. Only a total count exists, so assume equal classes."""
    own = "readouts.fitted.gaussians."
    if f"{own}means" in tensors:
        names = ("means", "covariance", "count")
        means, covariance, count = (tensors.pop(own + name).double() for name in names)
        counts = (count / len(means)).repeat(len(means))
        sums = means * counts[:, None]
        moments = Moments(counts, sums, count * covariance + means.T @ sums, 0 * count)
        statistics = ClassStatistics.of(moments)
        tensors |= {
            STATISTICS_PREFIX + name: tensor for name, tensor in statistics.written().items()
        }


def _rename(tensors: dict[str, Tensor], old: str, new: str) -> None:
    """Move the tensors under the prefix `old` into one TensorStore under `new`."""
    for name in [name for name in tensors if name.startswith(old)]:
        tensors[new + name.removeprefix(old).replace(".", "/")] = tensors.pop(name)


def _rescale_importance(state: dict[str, Any], tensors: dict[str, Any], learnt: int) -> None:
    """Rescale RP2F's importance. Format 1 divided by the batch size, and ignored a task's size.

    It kept only the sum over the tasks, so they are assumed to be of equal size.
    """
    options = state["record"]["config"]["method"]["init_args"]["importance"]
    height, width = state["preprocessing"]["size"]
    estimator, images = options["estimator"], _task_size(state, tensors, learnt)
    batch = min(options["batch_size"], images, max(2, 2**22 // (height * width)))
    scale = (batch / {"one-pass": 64, "perturbation": 1024}.get(estimator, batch)) ** 1.5
    task_weight = min(1.0, images / 256)
    if estimator == "identity" or (math.isclose(scale, 1) and task_weight == 1):
        return
    for name, value in tensors.items():
        for store, tasks in (("method.old_importance.", learnt), ("method.new_importance.", 1)):
            if name.startswith(store) and not (value == tasks).all():  # fusion averages those
                floor = tasks * options["floor"]
                tensors[name] = ((value - floor).clamp(min=0) * scale + floor) * task_weight


def _task_size(state: dict[str, Any], tensors: dict[str, Any], learnt: int) -> float:
    """Estimate a task's number of training images, from the Gaussian head's count or the steps."""
    config = state["record"]["config"]
    if "method.gaussians.count" in tensors:
        return int(tensors["method.gaussians.count"]) / learnt
    if config["trainer"].get("limit_train_batches") is not None:
        return math.inf
    epochs = state["lesson"] * config["trainer"]["max_epochs"] + state["epoch"]
    if config["method"]["init_args"]["warm_head"]:
        epochs += max(0, state["lesson"] - 1) + state["phase"]
    return float(state["step"] * config["data"]["batch_size"] / epochs)
