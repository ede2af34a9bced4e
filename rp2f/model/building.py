"""From settings to modules with fresh weights."""

from dataclasses import asdict, replace
from importlib import import_module
from typing import TYPE_CHECKING

import torch

from rp2f.errors import InputError
from rp2f.formats.schema import Description
from rp2f.networks import Backbone
from rp2f.networks.copies import building
from rp2f.networks.network import Network
from rp2f.options.instantiation import instantiated
from rp2f.options.readout import ReadoutName, ReadoutOptions
from rp2f.options.settings import Settings, each_setting, require_ranges, selected, travels
from rp2f.readouts.base import Readout
from rp2f.readouts.fitted import Fitted
from rp2f.readouts.native import Native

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
    given = {"readouts": model.readouts, "readout": model.readout}
    parts = instantiated(given, readouts=list[ReadoutName], readout=ReadoutOptions)
    options: ReadoutOptions = parts.readout
    if not network.shares_encoder and ("fitted" in model.readouts or options.task_statistics):
        raise InputError(
            f"{model.method} has no encoder that all tasks share, which the fitted read-out and "
            "readout.task_statistics need. Pass --readouts '[native]'."
        )
    # For a method with no way to predict, the plain one is to solve heads on the last features.
    plain = Fitted(replace(options, grids=[], unit_length=False, mirror=False, gaussian_head=False))
    predicts = network.trains_heads or type(network).forward is not Network.forward
    kinds = {"native": Native(options) if predicts else plain, "fitted": Fitted(options)}
    return {name: kinds[name] for name in parts.readouts}


def describe(method: "Method", settings: Settings) -> Description:
    """A model that has learnt nothing yet."""
    names = [method.usual_readout] if settings["readouts"] is None else settings["readouts"]
    if not names or len(set(names)) < len(names):
        raise InputError("readouts must list native, fitted or both, each once.")
    options = ReadoutOptions(**settings["readout"])
    grids = method.extractor.grids if options.grids is None else options.grids
    options.grids = list(grids) if options.wide_features else []
    heads = {"temperature": method.head_temperature, "trained": method.trains_heads}
    plain = type(method).forward is Network.forward
    kept = selected(settings, travels)
    return Description(method.name, kept, names, asdict(options), heads if plain else None)


def _sized(backbone: Backbone, settings: Settings) -> Backbone:
    if side := settings["data"].get("image_size"):
        require_ranges({"data": {"image_size": side}})
        backbone.take_size(side)
    return backbone
