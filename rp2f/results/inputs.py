"""What decides a run's result besides its settings: images, weights and a user's own code."""

from collections.abc import Mapping

TRAINED, SCORED = IMAGES = ("training images", "scored images")
DOMAINS = "images by domain"
CALLBACKS = "callbacks"

# Each thing's name, and a short text that changes with it. None is what cannot be read just now.
Inputs = Mapping[str, str | None]


def changes(stored: Inputs, now: Inputs) -> list[str]:
    """A line for each that is known to differ."""
    pairs = {key: (stored.get(key, "none"), now.get(key, "none")) for key in {**stored, **now}}
    return [
        f"  {key}: was {was}, now {new}"
        for key, (was, new) in pairs.items()
        if was != new and None not in (was, new)
    ]
