"""A run's options as the plain values that are stored and compared."""

from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.data.module import mirrors
from rp2f.data.sources.unrelated import located
from rp2f.errors import InputError, require_range
from rp2f.training.trainers import DEFAULTS

CONFIG_FORMAT = 1


def settings_of(parser: LightningArgumentParser, parsed: Namespace) -> dict[str, Any]:
    config = yaml.safe_load(parser.dump(parsed, skip_unset=False))
    del config["run_dir"], config["stop_after_task"], config["restart"], config["tuned"]
    if config["format"] != CONFIG_FORMAT:
        raise InputError(
            f"The configuration has format {config['format']}; this rp2f reads {CONFIG_FORMAT}."
        )
    require_range("seed_everything", config["seed_everything"], at_least=0, below=2**32)
    data, trainer = config["data"], config["trainer"]
    data["root"] = str(Path(data["root"]).expanduser().absolute())
    data["flip"] = mirrors(data["dataset"], data["flip"])
    if data["unrelated"]:
        data["unrelated"] = located(data["unrelated"])
    if str(trainer["devices"]).isdecimal():  # a flag gives it as text
        trainer["devices"] = int(trainer["devices"])
    # Lightning's defaults are left out, so that the file outlives options that it drops.
    config["trainer"] = {k: v for k, v in trainer.items() if v != DEFAULTS[k] or k == "devices"}
    return config


def places_of(settings: dict[str, Any]) -> list[Path]:
    """Where a run reads from."""
    data, weights = settings["data"], settings["backbone"].get("init_args", {}).get("weights")
    named = (data["root"], data["unrelated"], weights, settings.get("ckpt_path"))
    paths = (Path(name).expanduser() for name in named if isinstance(name, str))
    return [Path.cwd(), *filter(Path.exists, paths)]
