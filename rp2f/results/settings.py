"""Which of a run's settings decide its result."""

from typing import Any

CONFIG_MARK = "# Written by rp2f."  # how a run's config.yaml begins
SET_ASIDE = ".replaced-"  # joins a run's folder's name to a number, once --restart has moved it

# Settings that may change when a run continues.
HARMLESS = (
    # What these name or select is among the record's inputs, or in its `unrelated`.
    *("data.root", "data.layout", "data.unrelated", "trainer.callbacks"),
    "data.eval_batch_size",
    "trainer.accelerator",
    "trainer.detect_anomaly",
    "trainer.enable_checkpointing",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger",
    "trainer.num_sanity_val_steps",
    "trainer.profiler",
    "trainer.strategy",
    "trainer.use_distributed_sampler",
    "variant",
)

# Options that stored runs may lack, each with the value that does what those runs did. At that
# value an option counts as unset, so such runs keep their folder's name and their row in reports.
ADDED = {
    "backbone.kaiming": False,
    "data.bit_depth": None,
    "method.fusion": True,
    "method.prefixes": False,
    "method.task_statistics": False,
}


def differences(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, str]:
    """A line for each key that would change the result."""
    was, now = ADDED | decisive(stored), ADDED | decisive(config)
    return {
        key: f"  {key}: was {was.get(key, 'unset')}, now {now.get(key, 'unset')}"
        for key in sorted(was | now)
        if was.get(key) != now.get(key)
    }


def decisive(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that decide the result, under the names of their flags."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if prefix + key in HARMLESS or (prefix + key, value) in ADDED.items():
            continue
        if isinstance(value, dict):
            flat |= decisive(value, prefix if key == "init_args" else f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
