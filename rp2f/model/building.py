"""Building a model's modules from settings, and limiting what a checkpoint's settings import."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from jsonargparse import set_parsing_settings
from jsonargparse._common import parsing_settings

from rp2f.config.options import ORACLE, PLAIN, ReadoutOptions, is_readout_name
from rp2f.config.settings import (
    Settings,
    build_objects,
    each_setting,
    is_stored_with_model,
    require_ranges,
    selected,
)
from rp2f.errors import InputError, as_input_error
from rp2f.networks import Backbone
from rp2f.networks.copies import building
from rp2f.networks.network import Network
from rp2f.readouts.base import FeatureReadout, Readout
from rp2f.readouts.fitted import FittedReadout, OracleReadout
from rp2f.readouts.native import NativeReadout
from rp2f.storage.schema import ModelMetadata

if TYPE_CHECKING:
    from rp2f.methods import Method
_TRUSTED = ("rp2f.methods", "rp2f.networks", "torch.optim", "torchvision.transforms")
_DENIED = re.compile(r"Importing '([\w.]+)\.\w+' is not allowed")


def build_method(settings: Settings) -> "Method":
    from rp2f.methods import Method  # this imports Lightning, which takes seconds

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings["seed_everything"])
        parts = build_objects(settings, backbone=Backbone, method=Method)
        with building(parts.method, anew=True):
            parts.method.build(_sized(parts.backbone, settings))
    parts.method.label_smoothing = settings["label_smoothing"]
    return parts.method


def build_network(model: ModelMetadata, *, to_learn: bool) -> Network:
    """Build a saved model's network. If an encoder and heads suffice, no method is imported."""
    paths = [each.value for each in each_setting(model.settings) if each.path[-1] == "class_path"]
    if to_learn or model.heads is None or not all(path.startswith("rp2f.") for path in paths):
        return build_method(model.settings)
    network = Network()
    with torch.random.fork_rng(devices=[]):
        backbone = build_objects(model.settings, backbone=Backbone).backbone
        network.build(_sized(backbone, model.settings))
    network.head_temperature = model.heads["temperature"]
    network.trains_heads = model.heads["trained"]
    return network


def build_readouts(model: ModelMetadata, network: Network) -> dict[str, Readout]:
    names = model.readouts
    if not names or len(set(names)) < len(names) or not all(map(is_readout_name, names)):
        raise InputError(
            "readouts must list native, fitted, oracle or class paths like my.Readout, each once."
        )
    if names[0] == ORACLE:
        raise InputError(
            "oracle reads the old tasks' images again, so it is never the read-out that predicts. "
            "Pass --readouts '[fitted, oracle]'."
        )
    options = build_objects({"readout": model.readout}, readout=ReadoutOptions).readout
    if not network.shares_encoder and (names != ["native"] or options.task_statistics):
        raise InputError(
            f"{model.method} has no encoder that all tasks share, which every read-out but the "
            "native one needs, as does readout.task_statistics. Pass --readouts '[native]'."
        )
    # A method that cannot predict by itself gets heads that are solved on the encoder's output.
    can_predict = network.trains_heads or type(network).forward is not Network.forward
    solved_heads = FittedReadout(replace(options, **PLAIN._asdict(), gaussian_head=False))
    built_in: dict[str, Readout] = {
        "native": NativeReadout(options) if can_predict else solved_heads,
        "fitted": FittedReadout(options),
        ORACLE: OracleReadout(options),
    }
    return {name: built_in.get(name) or build_custom_readout(name, options) for name in names}


def build_custom_readout(class_path: str, options: ReadoutOptions | None = None) -> Readout:
    problem = f"readouts: {class_path} is no subclass of rp2f.readouts.FeatureReadout that builds"
    with as_input_error(problem):
        readout = build_objects({"own": {"class_path": class_path}}, own=FeatureReadout).own
    readout.options = options or readout.options
    return readout


def initial_metadata(method: "Method", settings: Settings) -> ModelMetadata:
    """Return the metadata of a model that has learnt nothing yet."""
    names = [method.default_readout] if settings["readouts"] is None else settings["readouts"]
    options = ReadoutOptions(**settings["readout"])
    grids = method.extractor.grids if options.grids is None else options.grids
    options.grids = list(grids) if options.wide_features else []
    options.inner_features &= options.wide_features
    heads = {"temperature": method.head_temperature, "trained": method.trains_heads}
    is_plain = type(method).forward is Network.forward
    stored = selected(settings, is_stored_with_model)
    return ModelMetadata(method.name, stored, names, asdict(options), heads if is_plain else None)


def _sized(backbone: Backbone, settings: Settings) -> Backbone:
    if side := settings["data"].get("image_size"):
        require_ranges({"data": {"image_size": side}})
        backbone.set_image_size(backbone.nearest_size(side))
    return backbone


@contextmanager
def trusting(modules: Sequence[str], checkpoint: Path) -> Iterator[None]:
    """Within the block, let settings import only trusted modules, however they are nested."""
    allowed, listed = [*_TRUSTED, *modules], ", ".join(modules)
    before = dict(parsing_settings)  # jsonargparse has no public way to lift its denial again
    try:
        with as_input_error(f"trust takes names of modules, such as my_backbone, not {listed}"):
            set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=allowed)
        yield
    except Exception as error:
        if denied := _DENIED.search(str(error)):
            raise InputError(
                f"{checkpoint} needs the module {denied[1]}, and importing it would run its code. "
                f"If you trust it, pass --trust {denied[1]} (in Python, trust=[{denied[1]!r}])."
            ) from error
        raise
    finally:
        parsing_settings.update(before)
