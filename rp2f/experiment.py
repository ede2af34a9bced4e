"""A researcher's run, as a script starts it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.utils.data import Dataset

from rp2f.commands.fit import Fit
from rp2f.data.photos import Datasets
from rp2f.errors import InputError
from rp2f.formats.results import results_of
from rp2f.options.settings import Settings, as_flags
from rp2f.training.fitting import fit
from rp2f.training.in_program import in_program


def run_experiment(configs: Sequence[str | os.PathLike[str]], options: Settings) -> dict[str, Any]:
    data, photos = dict(options.get("data", {})), None
    held = {key: data.pop(key) for key in ("train", "test") if isinstance(data.get(key), Dataset)}
    if held:
        if "train" not in held or data.get("test"):
            raise InputError("data.train and data.test must both be Datasets, or both class paths.")
        photos, data["dataset"] = Datasets(held["train"], held.get("test")), "folders"
    args = [*(f"--config={file}" for file in configs), *as_flags(options | {"data": data})]
    with in_program(can_resume=True):
        return results_of(fit(replace(Fit("fit", "", args).specification(), photos=photos)).record)
