"""From what earlier releases stored of a run to today's form. These are plain dictionaries."""

from typing import Any

_FIRST_RELEASE = "0.1.0"


def record_from_format_1(stored: dict[str, Any], rows: int) -> dict[str, Any]:
    """Format 1 counted no images and recorded no inputs."""
    return stored | {
        "config": config_from_format_1(stored.get("config", {})),
        "scored": [None] * rows,
        "inputs": None,
        "releases": [_FIRST_RELEASE],
        "revisions": [1],
    }


def config_from_format_1(config: Any) -> Any:
    if not ignored_its_seed(config):
        return config
    return config | {"data": config["data"] | {"class_order_seed": None}}


def ignored_its_seed(config: Any) -> bool:
    """Listed tasks were taken in their own order, whatever `class_order_seed` said."""
    data = config.get("data") if isinstance(config, dict) else None
    return isinstance(data, dict) and isinstance(data.get("tasks"), list)
