"""Saying whether the encoder has trained, and what would make it."""

from rp2f.errors import counted
from rp2f.index.at_hand import Selection
from rp2f.storage.schema import FROZEN, ModelMetadata


def why_untrained(metadata: ModelMetadata, selection: Selection) -> str:
    """Say why the selected photos do not train the encoder, as the end of a sentence."""
    if metadata.settings["method"]["class_path"] in FROZEN:
        return f"the method {metadata.method} keeps it as it is. The default method trains it"
    if not ((least := metadata.least_images) and (reason := selection.shortfall(least))):
        return (
            f"in this {metadata.method} model, only a task of two or more new classes can train it"
        )
    if held := int((~selection.trainable).sum()):
        reason += f", with {held:,} more held out"
    return f"{reason}. Keep these photos, and give them to `learn` again with the next ones"


def encoder_sentence(trained: int, reason: str) -> str:
    if trained:
        return f"The encoder trained on {counted(trained, 'photo')}."
    return f"The encoder did not train, because {reason}."
