"""From settings to the objects that they name."""

from typing import Any

from jsonargparse import ArgumentParser, Namespace

from rp2f.options.settings import Settings, require_ranges


def instantiated(settings: Settings, **kinds: Any) -> Namespace:
    """Each keyword names a setting, and gives its type."""
    parser = ArgumentParser(exit_on_error=False)
    for key, kind in kinds.items():
        parser.add_argument(f"--{key}", type=kind, required=True)
    parsed = parser.parse_object({key: settings[key] for key in kinds})
    require_ranges(parsed.as_dict())
    return parser.instantiate(parsed)
