"""Which classes a checkpoint may have built when it is opened."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings

from rp2f.errors import InputError

_ALWAYS = ("rp2f.methods", "rp2f.networks", "torch.optim", "torchvision.transforms")
_DENIED = re.compile(r"Importing '([\w.]+)\.\w+' is not allowed")


@contextmanager
def trusting(modules: Sequence[str], checkpoint: Path) -> Iterator[None]:
    """Meanwhile, a setting can have nothing else imported, however it is spelt or nested."""
    before = dict(parsing_settings)  # jsonargparse has no public way to lift its denial again
    try:
        try:
            set_parsing_settings(
                import_path_denylist=["*"], import_path_allowlist=[*_ALWAYS, *modules]
            )
        except ValueError as error:
            raise InputError(
                f"trust takes names of modules, such as my_backbone, unlike {', '.join(modules)}."
            ) from error
        yield
    except Exception as error:
        if denied := _DENIED.search(str(error)):
            raise InputError(
                f"{checkpoint} needs the module {denied[1]}, and importing that would run its "
                "code. If you trust it, "
                f"pass --trust {denied[1]} (in Python, trust=[{denied[1]!r}])."
            ) from error
        raise
    finally:
        parsing_settings.update(before)
