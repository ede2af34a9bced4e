"""The options that define a model and its data, from the command line or from a checkpoint."""

from argparse import ArgumentError
from typing import Any

import torch
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.networks import Backbone
from rp2f.training.checkpoint import Saved

_KEYS = ("data", "backbone", "method")


def add_experiment_arguments(parser: LightningArgumentParser) -> None:
    parser.add_lightning_class_args(TaskData, "data")
    parser.add_subclass_arguments(
        Backbone, "backbone", default={"class_path": "rp2f.networks.ResNet"}
    )
    parser.add_subclass_arguments(Method, "method", default={"class_path": "rp2f.methods.RP2F"})


def assemble(config: dict[str, Any]) -> tuple[Method, TaskData]:
    """A method with freshly seeded networks, and a data module that has read nothing yet."""
    parser = LightningArgumentParser(exit_on_error=False)
    add_experiment_arguments(parser)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config["seed_everything"])
        parts = parser.instantiate(parser.parse_object({key: config[key] for key in _KEYS}))
        parts.method.build(parts.backbone)
    parts.data.prepare_like(parts.backbone.preprocessing)
    return parts.method, parts.data


def reassemble(saved: Saved, data_options: dict[str, Any]) -> tuple[Method, TaskData]:
    """A checkpoint's method, and its data module with some options changed."""
    config = saved.state.record.config
    try:
        method, data = assemble(config | {"data": config["data"] | data_options})
    except ArgumentError as error:
        raise InputError(f"This rp2f cannot build the model in {saved.path}: {error}") from error
    saved.restore(method)
    data.prepare_like(saved.state.preprocessing)
    return method, data
