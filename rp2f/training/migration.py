"""From a checkpoint of an earlier release to today's form."""

import math
from typing import Any

from rp2f.data.batches import largest_batch
from rp2f.methods.parts.importance import Importance
from rp2f.results.migration import record_from_format_1


def from_format_1(state: dict[str, Any], tensors: dict[str, Any]) -> dict[str, Any]:
    """Return the run's state, and change the `state_dict` in place."""
    if state["record"]["config"]["method"]["class_path"] == "rp2f.methods.RP2F":
        _rescale_importance(state, tensors)
    origins = [
        origin | {"seen": None} | ({} if origin["dataset"] == "folders" else {"held_out": None})
        for origin in state["origins"]
    ]
    public = all(origin["held_out"] is None for origin in origins)
    return state | {
        "record": record_from_format_1(
            state["record"], len(state["record"]["matrices"]["task_il"])
        ),
        "preprocessing": state["preprocessing"] | {"bits": None if public else 16},
        "origins": origins,
    }


def _rescale_importance(state: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Format 1 divided a batch's gradient by the batch's size, and weighed no task by its own.

    It kept only the sum over the tasks, so they are taken to be of one size.
    """
    record = state["record"]
    options = Importance(**record["config"]["method"]["init_args"]["importance"])
    rows = record["matrices"]["task_il"]
    learnt, images = len(rows[-1]) if rows else 0, _task_size(state, tensors)
    batch = min(options.batch_size, images, largest_batch(*state["preprocessing"]["size"]))
    scale = 1.0 if options.estimator == "fisher" else batch**1.5 * options.unit
    if options.estimator == "identity" or (math.isclose(scale, 1) and options.say(images) == 1):
        return
    for name, value in tensors.items():
        for store, tasks in (("method.old_importance.", learnt), ("method.new_importance.", 1)):
            if name.startswith(store) and not (value == tasks).all():  # those are averaged
                floor = tasks * options.floor
                tensors[name] = ((value - floor).clamp(min=0) * scale + floor) * options.say(images)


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
