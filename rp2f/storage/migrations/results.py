"""`results.json`, which a checkpoint also holds."""

from typing import Any

from rp2f.storage.migrations.settings import settings_from_format_1, settings_from_format_2

# What the earliest files lack.
_LATER = {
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
    """Return the content of a `results.json` in today's format."""
    stated = stored["format"]
    stored = results_from_format_1(stored) if stated < 2 else stored
    return results_from_format_2(stored) if stated < 3 else stored


def results_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 scored one read-out, counted no images and recorded no inputs."""
    config = settings_from_format_1(stored.get("config", {}))
    scores = {key: stored[key] for key in ("task_il", "class_il")}
    unscored = [None] * len(scores["task_il"]["matrix"])
    scores["class_il"] = scores["class_il"] | {"top5s": unscored, "running": []}
    return (_LATER | stored) | {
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
    """Format 2 called held-out photos test images, and did not count those of other classes."""
    config = settings_from_format_2(stored["config"])
    return {"held_out": None, "left_out": None} | stored | {"config": config}


def readout_of(config: dict[str, Any]) -> str:
    fits = config.get("method", {}).get("class_path") in (
        "rp2f.methods.RP2F",
        "rp2f.methods.Frozen",
    )
    return "fitted" if fits and not config["readouts"] else "native"
