"""Migrate `results.json`, and the copy of the results in a checkpoint."""

from typing import Any

from rp2f.storage.migrations.settings import settings_from_format_1, settings_from_format_2

# The values of keys that the earliest files lack.
_DEFAULTS = {
    "finished": True,
    "split": "test",
    "batch_statistics": False,
    "seconds": 0.0,
    "stored_numbers": 0,
    "singular_values": None,
    "unrelated": None,
    "analyses": {},
}


def migrated_results(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `results.json` in the current format."""
    stated = stored["format"]
    stored = results_from_format_1(stored) if stated < 2 else stored
    return results_from_format_2(stored) if stated < 3 else stored


def results_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert to format 2. Format 1 had one read-out, no image counts and no recorded inputs."""
    config = settings_from_format_1(stored.get("config", {}))
    scores = {key: stored[key] for key in ("task_il", "class_il")}
    unscored = [None] * len(scores["task_il"]["matrix"])
    scores["class_il"] = scores["class_il"] | {"top5s": unscored, "running": []}
    return (_DEFAULTS | stored) | {
        "readouts": {readout_of(config): scores},
        "analyses": dict(stored.get("analyses", {})),
        "config": config,
        "scored": unscored,
        "scenario": "classes",
        "domains": None,
        "inputs": None,
        "change": None,
        "releases": ["0.1.0"],
        "revisions": [1],
    }


def results_from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert to format 3. Format 2 neither marked held-out images nor counted left-out ones."""
    config = settings_from_format_2(stored["config"])
    return {"held_out": None, "left_out": None} | stored | {"config": config}


def readout_of(config: dict[str, Any]) -> str:
    method = config.get("method", {}).get("class_path")
    fits = method in ("rp2f.methods.RP2F", "rp2f.methods.Frozen")
    return "fitted" if fits and not config["readouts"] else "native"
