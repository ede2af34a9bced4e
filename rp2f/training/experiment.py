"""The options that define a model and its data, from the command line or from a checkpoint."""

from typing import Any

import torch
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from rp2f.data.module import TaskData
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.networks import Backbone
from rp2f.networks.normalisation import measuring
from rp2f.training.checkpoint import Saved
from rp2f.training.trust import trusting

_KEYS = ("data", "backbone", "method")


def add_experiment_arguments(parser: LightningArgumentParser) -> None:
    parser.add_lightning_class_args(TaskData, "data")
    parser.add_subclass_arguments(
        Backbone, "backbone", default={"class_path": "rp2f.networks.ResNet"}
    )
    parser.add_subclass_arguments(Method, "method", default={"class_path": "rp2f.methods.RP2F"})


def own_method_name(settings: Namespace) -> str | None:
    """What the results would call the method, if it is one of rp2f's."""
    if not settings.class_path.startswith("rp2f."):
        return None
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(Method, "method")
    return str(parser.instantiate(Namespace(method=settings.clone())).method.name)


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
        with trusting(saved.trust, saved.path):
            method, data = assemble(config | {"data": config["data"] | data_options})
        saved.restore(method)
        _try_out(method, saved)
    except InputError:
        raise
    except Exception as error:  # settings and tensors that rp2f did not write can raise anything
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"This rp2f cannot build the model in {saved.path}: {cause}") from error
    data.reader.preprocessing = saved.state.preprocessing
    return method, data


@torch.no_grad()
def _try_out(method: Method, saved: Saved) -> None:
    """Statistics are stored in any shape, so only a pass shows that they fit together."""
    assert saved.state.preprocessing.size is not None
    with measuring(method):
        image = torch.zeros(1, 3, *saved.state.preprocessing.size)
        among_all, told = method.both_logits(image, len(saved.tasks) - 1)
    if among_all.shape[1] < sum(map(len, saved.tasks)) or told.shape[1] != len(saved.tasks[-1]):
        raise ValueError("it has no output for each of its classes.")
