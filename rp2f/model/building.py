"""From settings to modules with fresh weights."""

from dataclasses import asdict, replace
from importlib import import_module
from typing import TYPE_CHECKING

import torch

from rp2f.errors import InputError, reported
from rp2f.formats.schema import Description
from rp2f.networks import Backbone
from rp2f.networks.copies import building
from rp2f.networks.network import Network
from rp2f.options.instantiation import instantiated
from rp2f.options.readout import ORACLE, PLAIN, ReadoutOptions, is_readout_name
from rp2f.options.settings import Settings, each_setting, require_ranges, selected, travels
from rp2f.readouts.base import Readout
from rp2f.readouts.fitted import Fitted
from rp2f.readouts.native import Native
from rp2f.readouts.oracle import Oracle
from rp2f.readouts.own import FeatureReadout

if TYPE_CHECKING:
    from rp2f.methods import Method


def build_method(settings: Settings) -> "Method":
    methods = import_module("rp2f.methods")  # and Lightning with them, which takes seconds
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings["seed_everything"])
        parts = instantiated(settings, backbone=Backbone, method=methods.Method)
        with building(parts.method, anew=True):
            parts.method.build(_sized(parts.backbone, settings))
    parts.method.label_smoothing = settings["label_smoothing"]
    return parts.method


def build_network(model: Description, *, to_learn: bool) -> Network:
    """Where an encoder and its heads will do, the method is not imported."""
    named = [each for each in each_setting(model.settings) if each.path[-1] == "class_path"]
    foreign = not all(each.value.startswith("rp2f.") for each in named)
    if to_learn or foreign or model.heads is None:
        return build_method(model.settings)
    network = Network()
    with torch.random.fork_rng(devices=[]):
        backbone = instantiated(model.settings, backbone=Backbone).backbone
        network.build(_sized(backbone, model.settings))
    network.head_temperature, network.trains_heads = (
        model.heads["temperature"],
        model.heads["trained"],
    )
    return network


def build_readouts(model: Description, network: Network) -> dict[str, Readout]:
    _require_names(model.readouts)
    options: ReadoutOptions = instantiated(
        {"readout": model.readout}, readout=ReadoutOptions
    ).readout
    if not network.shares_encoder and (model.readouts != ["native"] or options.task_statistics):
        raise InputError(
            f"{model.method} has no encoder that all tasks share, which every read-out but the "
            "native one needs, as does readout.task_statistics. Pass --readouts '[native]'."
        )
    # For a method with no way to predict, the plain one is to solve heads on the last features.
    plain = Fitted(replace(options, **PLAIN._asdict(), gaussian_head=False))
    predicts = network.trains_heads or type(network).forward is not Network.forward
    kinds: dict[str, Readout] = {
        "native": Native(options) if predicts else plain,
        "fitted": Fitted(options),
        ORACLE: Oracle(options),
    }
    return {n: kinds[n] if n in kinds else _own_readout(n, options) for n in model.readouts}


def _own_readout(class_path: str, options: ReadoutOptions) -> Readout:
    with reported(
        f"readouts: {class_path} is no subclass of rp2f.readouts.FeatureReadout that builds"
    ):
        readout = instantiated({"own": {"class_path": class_path}}, own=FeatureReadout).own
    readout.options = options
    return readout


def _require_names(names: list[str]) -> None:
    if not names or len(set(names)) < len(names) or not all(map(is_readout_name, names)):
        raise InputError(
            "readouts must list native, fitted, oracle or class paths like my.Readout, each once."
        )
    if names[0] == ORACLE:
        raise InputError(
            "oracle reads the old tasks' images again, so it is never the read-out that predicts. "
            "Pass --readouts '[fitted, oracle]'."
        )


def describe(method: "Method", settings: Settings) -> Description:
    """A model that has learnt nothing yet."""
    names = [method.usual_readout] if settings["readouts"] is None else settings["readouts"]
    options = ReadoutOptions(**settings["readout"])
    grids = method.extractor.grids if options.grids is None else options.grids
    options.grids = list(grids) if options.wide_features else []
    options.inner_features &= options.wide_features
    heads = {"temperature": method.head_temperature, "trained": method.trains_heads}
    plain = type(method).forward is Network.forward
    kept = selected(settings, travels)
    return Description(method.name, kept, names, asdict(options), heads if plain else None)


def _sized(backbone: Backbone, settings: Settings) -> Backbone:
    if side := settings["data"].get("image_size"):
        require_ranges({"data": {"image_size": side}})
        backbone.take_size(side)
    return backbone
