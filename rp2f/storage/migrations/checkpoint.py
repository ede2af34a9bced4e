"""Checkpoints. In format 1 the method held the read-out, and the file its run's folders."""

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
from rp2f.storage.schema import STATISTICS, index_tensors

_OWN_WAY = ("EFT", "FAS", "MIND", "DCPOC")
_FOUR_STAGES = (10, 18, 34)


def migrated_checkpoint(checkpoint: dict[str, Any], stated: int) -> dict[str, Any]:
    """Return today's content for that of the `stated` format, which it still names."""
    checkpoint = _from_format_1(checkpoint) if stated < 2 else checkpoint
    own = checkpoint["rp2f"]
    if stated < 3:
        own["model"]["settings"] = settings_from_format_2(own["model"]["settings"])
        own["model"]["readout"] = READOUT_OF_FORMAT_2 | own["model"]["readout"]
        _add_axes(checkpoint["state_dict"])
        if own["run"]:
            own["run"]["results"] = results_from_format_2(own["run"]["results"])
    own["format"] = stated
    return checkpoint


def _add_axes(tensors: dict[str, Tensor]) -> None:
    """Format 2's classes had no axes and no staleness, nor had an unfinished stream's copy."""
    for prefix in (STATISTICS, "readouts.fitted.drift.statistics."):
        if (sums := tensors.get(f"{prefix}sums")) is not None:
            tensors[f"{prefix}axes"] = torch.zeros(len(sums), 0, sums.shape[1])
            tensors[f"{prefix}staleness"] = torch.zeros(len(sums), dtype=torch.float64)


def _from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 2's content, and under `folder` what later checkpoints leave in their run's."""
    state, tensors = checkpoint["rp2f"]["state"], checkpoint["state_dict"]
    scores = {key: {"matrix": matrix} for key, matrix in state["record"]["matrices"].items()}
    results = results_from_format_1(state["record"] | scores)
    config, sources = results["config"], state["origins"]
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
        _rescale_importance(state, tensors)
        # In the middle of a task it predicted with the encoder from before, statistics included.
        for name in [name for name in tensors if name.startswith("method.old_state.")]:
            tensors[name.replace("method.old_state", f"readouts.{readout}.before")] = tensors[name]
    if method in ("RP2F", "Frozen"):
        _separate_heads(checkpoint, config, learnt if readout == "fitted" else 0)
    _rename(tensors, "method.statistics.", f"readouts.{readout}.task_statistics.")
    _rename(tensors, "method.before_task.", "readouts.native.before.")
    _sum_up_gaussians(tensors)
    tensors |= index_tensors(ImageIndex.empty())

    public = all(source["dataset"] != "folders" for source in sources)
    heads = {"temperature": 0.1 if method in ("PASS", "PRAKA") else 1.0}
    model = {
        "method": results["method"],
        "tasks": results["tasks"][: state["heads"]],
        "learnt": learnt,
        "lessons": results["tasks"][: state["heads"]],
        "edits": [],
        "preprocessing": state["preprocessing"]
        | {"bits": None if public else 16, "crop_mode": "center"},
        "settings": _without_paths(selected(config, is_stored_with_model)),
        "readouts": [readout],
        "readout": options,
        "heads": heads | {"trained": method != "Frozen"} if method not in ("", *_OWN_WAY) else None,
        "sources": [
            {"dataset": source["dataset"], "unrecorded": source["classes"]} for source in sources
        ],
        "trainable": {},
        "copies": {},
    }
    run = {name: state[name] for name in ("lesson", "phase", "epoch", "step")}
    places = [
        {
            "dataset": each["dataset"],
            "root": each["root"],
            "unrecorded": each["classes"],
            "held_out": each["held_out"] if each["dataset"] == "folders" else None,
        }
        for each in sources
    ]
    folder = {"format": 2, "settings": config, "places": places}
    return checkpoint | {
        "rp2f": {"model": model, "run": run | {"results": results}, "folder": folder}
    }


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    if settings["backbone"]["class_path"] == "rp2f.networks.Pretrained":
        settings["backbone"]["init_args"].pop("weights", None)
    return settings


def _separate_heads(checkpoint: dict[str, Any], config: dict[str, Any], fitted: int) -> None:
    """The first `fitted` heads become the read-out's. The method keeps their narrow parts."""
    tensors: dict[str, Tensor] = checkpoint["state_dict"]
    own = "readouts.fitted."
    _rename(tensors, "method.gaussians.", f"{own}gaussians.")
    if fitted:
        for part in ("weight", "bias"):
            each = [tensors[f"method.heads.tasks.{task}.{part}"] for task in range(fitted)]
            tensors[f"{own}heads.{part}"] = torch.cat(each)

    if config["backbone"]["class_path"] == "rp2f.networks.ResNet":
        sizes = config["backbone"]["init_args"]
        width = sizes["width"] * (8 if sizes["depth"] in _FOUR_STAGES else 4)
        heads = {n: t for n, t in tensors.items() if n.startswith("method.heads.") and t.dim() == 2}
        tensors |= {name: weight[:, :width].clone() for name, weight in heads.items()}
        for optimizer in checkpoint["optimizer_states"]:
            for moments in optimizer["state"].values():
                moments |= {
                    name: value[:, :width].clone()
                    for name, value in moments.items()
                    if isinstance(value, Tensor) and value.dim() == 2
                }


def _sum_up_gaussians(tensors: dict[str, Tensor]) -> None:
    """Format 1 counted the images of all classes together, so they are taken to be of one size."""
    own = "readouts.fitted.gaussians."
    if f"{own}means" in tensors:
        means, covariance, count = (
            tensors.pop(own + name).double() for name in ("means", "covariance", "count")
        )
        counts = (count / len(means)).repeat(len(means))
        sums = means * counts[:, None]
        moments = Moments(counts, sums, count * covariance + means.T @ sums, 0 * count)
        statistics = ClassStatistics.of(moments)
        tensors |= {STATISTICS + name: tensor for name, tensor in statistics.written().items()}


def _rename(tensors: dict[str, Tensor], old: str, new: str) -> None:
    """From a store, or one store for each task, into a store."""
    for name in [name for name in tensors if name.startswith(old)]:
        tensors[new + name.removeprefix(old).replace(".", "/")] = tensors.pop(name)


def _rescale_importance(state: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Format 1 divided a batch's gradient by the batch's size, and weighed no task by its own.

    It kept only the sum over the tasks, so they are taken to be of one size.
    """
    record, size = state["record"], state["preprocessing"]["size"]
    options, (height, width) = record["config"]["method"]["init_args"]["importance"], size
    rows, estimator = record["matrices"]["task_il"], options["estimator"]
    learnt, images = len(rows[-1]) if rows else 0, _task_size(state, tensors)
    batch = min(options["batch_size"], images, max(2, 2**22 // (height * width)))
    scale = (batch / {"one-pass": 64, "perturbation": 1024}.get(estimator, batch)) ** 1.5
    say = min(1.0, images / 256)
    if estimator == "identity" or (math.isclose(scale, 1) and say == 1):
        return
    for name, value in tensors.items():
        for store, tasks in (("method.old_importance.", learnt), ("method.new_importance.", 1)):
            if name.startswith(store) and not (value == tasks).all():  # those are averaged
                floor = tasks * options["floor"]
                tensors[name] = ((value - floor).clamp(min=0) * scale + floor) * say


def _task_size(state: dict[str, Any], tensors: dict[str, Any]) -> float:
    """A task's mean number of training images, from the Gaussian head's count or the steps."""
    config, rows = state["record"]["config"], state["record"]["matrices"]["task_il"]
    if "method.gaussians.count" in tensors:
        return int(tensors["method.gaussians.count"]) / len(rows[-1])
    if config["trainer"].get("limit_train_batches") is not None:
        return math.inf
    epochs = state["lesson"] * config["trainer"]["max_epochs"] + state["epoch"]
    if config["method"]["init_args"]["warm_head"]:
        epochs += max(0, state["lesson"] - 1) + state["phase"]
    return float(state["step"] * config["data"]["batch_size"] / epochs)
