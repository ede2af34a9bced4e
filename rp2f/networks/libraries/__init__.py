"""What each library of pretrained networks must be asked in its own way."""

from difflib import get_close_matches

from rp2f.errors import InputError


def require_known(library: str, model: str, known: list[str]) -> None:
    if model not in known:
        close = get_close_matches(model, known, n=1)
        hint = f" Did you mean {library}/{close[0]}?" if close else ""
        raise InputError(f"backbone.name: {library} has no pretrained model {model}.{hint}")


def require_whole_patches(side: int, patch: int) -> None:
    if side % patch:
        nearest = " or ".join(str(n * patch) for n in (side // patch, side // patch + 1) if n)
        raise InputError(
            f"data.image_size must be a multiple of the backbone's patches of {patch}: {nearest}."
        )
