"""Resolving a run's settings from its layers, in the order that docs/settings.md describes.

Each overrides those before it: what a model passes on, a shipped protocol, the recipe, the
method's file, the values that are `tuned` for the method, the user's other files, and the flags.
"""

from collections.abc import Sequence
from typing import Any

from jsonargparse import Namespace

from rp2f.config.parser import Layer, Parser, merged, validated
from rp2f.config.settings import Settings, instantiated
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.storage.config_files import read_layer, shipped

NO_RECIPE = "none"
_DEFAULT_OPTIMIZER = "SteppedSGD"


def resolve(
    parser: Parser,
    layers: Sequence[Layer],
    flags: Sequence[str] = (),
    inherited: Settings | None = None,
) -> Namespace:
    """Return the merged options, not yet validated.

    Which recipe and tuned values apply depends on the method, the backbone and the scenario. So the
    layers are merged once to learn those, and once more with what follows from them.
    """
    protocols = [Layer(inherited or {}), *(x for x in layers if x.shipped_as == "protocols")]
    own, end_of_protocol = _users_layers(layers)
    tuned = _tuned_table([*protocols, *own])
    choice = _last_naming("method", [*protocols, *own])
    entry = (
        tuned.get(choice.file.stem, {})
        if choice and choice.file and choice.shipped_as == "methods"
        else {}
    )
    # A tuned class may have options that the flags set, so it is needed for the first merge too.
    first = [*protocols, *(own if "recipe" in entry else _with_tuned(own, choice, entry))]
    config = merged(parser, first, flags)

    method = None  # the classes, if a flag or a keyword has chosen them
    by_flag = _flag_names_class("method", config, first, "RP2F")
    if by_flag or (choice and not choice.file and choice in own):
        choice = None if by_flag else choice
        entry = tuned.get(_method_name(parser, config), {}) if tuned else {}
        entry, method = {} if "class_path" in entry else entry, _classes_of(config.method)
    elif choice and choice.shipped_as != "methods" and choice.settings.get("tuned"):
        # A file that names the method sets it up itself, but a protocol may still add a recipe.
        offers = {name: each for name, each in choice.settings["tuned"].items() if "recipe" in each}
        entry = offers.get(_method_name(parser, merged(parser, [choice])), {}) if offers else {}

    usual = entry.get("recipe")
    backbone, scenario = (
        getattr(config.backbone, "class_path", ""),
        getattr(config.data, "scenario", ""),
    )
    suits = (backbone, scenario) == ("rp2f.networks.ResNet", "classes")
    recipe = config.recipe or (usual if suits and not inherited else None)
    entry = entry if usual in (None, recipe) else {}
    names_optimizer = _last_naming("optimizer", own)
    if names_optimizer or _flag_names_class("optimizer", config, first, _DEFAULT_OPTIMIZER):
        # It starts from its own defaults, and not from the protocol's settings for SGD.
        at = min(end_of_protocol, own.index(names_optimizer) if names_optimizer else len(own))
        own.insert(at, Layer({"optimizer": None}))
    readout = [Layer({"readout": entry["readout"]})] if "readout" in entry else []
    final = [*protocols, *_recipe(recipe), *readout, *_with_tuned(own, choice, entry, method)]
    if [x.settings for x in final] != [x.settings for x in first]:
        config = merged(parser, final, flags)
    if usual or recipe:  # so that a printed configuration does not get the recipe's settings again
        config.recipe = NO_RECIPE
    return config


def _users_layers(layers: Sequence[Layer]) -> tuple[list[Layer], int]:
    """Return the layers after any shipped protocol, and where a protocol among them ends.

    Only the last shipped method file counts. Whatever sets up the method follows the protocol.
    """
    replaced = [layer for layer in layers if layer.shipped_as == "methods"][:-1]
    own = [x for x in layers if x.shipped_as != "protocols" and x not in replaced]
    if any(layer.shipped_as == "protocols" for layer in layers):
        return own, 0
    end = max((at + 1 for at, layer in enumerate(own) if _is_protocol(layer)), default=0)
    groups = ("method", "readout", "readouts")
    later = [
        x
        for x in own[:end]
        if not _is_protocol(x) and any(str(key).partition(".")[0] in groups for key in x.settings)
    ]
    return [x for x in own[:end] if x not in later] + later + own[end:], end - len(later)


def _is_protocol(layer: Layer) -> bool:
    return bool(layer.file) and (
        bool({"protocol", "tuned"} & layer.settings.keys())
        or _value(layer, "data", "dataset") is not None
    )


def _tuned_table(layers: Sequence[Layer]) -> dict[str, Settings]:
    """Return the last `tuned` key among the layers, which has an entry for each method's name."""
    tuned, names = dict[str, Settings](), shipped("methods")
    for layer in layers:
        tuned = layer.settings.get("tuned", tuned)
        if not isinstance(tuned, dict) or not all(
            n in names and isinstance(tuned[n], dict) for n in tuned
        ):
            raise InputError(
                f"{layer.file}: the keys under tuned must be among {', '.join(names)}."
            )
    return tuned


def _with_tuned(
    layers: list[Layer], choice: Layer | None, entry: Settings, classes: Settings | None = None
) -> list[Layer]:
    """Add a tuned entry's options for the method after the file that is the method's `choice`.

    If a flag or a keyword chose these `classes` instead, the entry goes before it.
    """
    options = {k: v for k, v in entry.items() if k not in ("recipe", "readout", "class_path")}
    form = {"class_path": entry["class_path"]} if "class_path" in entry else {}
    if not (options or form):
        return layers
    added = [Layer({"method": each}) for each in (classes, form | {"init_args": options}) if each]
    at = layers.index(choice) + (not classes) if choice in layers else 0 if choice else len(layers)
    return [*layers[:at], *added, *layers[at:]]


def _recipe(name: str | None) -> list[Layer]:
    recipes = shipped("recipes")
    if name and name not in (*recipes, NO_RECIPE):
        raise InputError(f"recipe must be {', '.join(recipes)} or {NO_RECIPE}, not {name}.")
    return [read_layer(recipes[name])] if name in recipes else []


def _value(layer: Layer, group: str, key: str) -> Any:
    inner = layer.settings.get(group)
    return layer.settings.get(f"{group}.{key}", inner.get(key) if isinstance(inner, dict) else None)


def _class_in(layer: Layer, group: str) -> str | None:
    """Return the bare name of the class that a layer gives `method` or `optimizer`."""
    named = _value(layer, group, "class_path") or layer.settings.get(group)
    return named.rpartition(".")[2] if isinstance(named, str) else None


def _last_naming(group: str, layers: Sequence[Layer]) -> Layer | None:
    return next((layer for layer in reversed(layers) if _class_in(layer, group)), None)


def _flag_names_class(group: str, config: Namespace, layers: Sequence[Layer], default: str) -> bool:
    """Whether the merged `config` has another class than the layers name."""
    layer = _last_naming(group, layers)
    chosen = getattr(config[group], "class_path", default).rpartition(".")[2]
    return bool(chosen != (_class_in(layer, group) if layer else default))


def _classes_of(chosen: Namespace) -> Settings:
    """Return a class and those among its arguments, such as MUC's regulariser, without options."""
    arguments = vars(chosen.get("init_args", Namespace())).items()
    inner = {
        k: _classes_of(v) for k, v in arguments if isinstance(v, Namespace) and "class_path" in v
    }
    return {"class_path": chosen.class_path, "init_args": inner}


def _method_name(parser: Parser, config: Namespace) -> str:
    """Return the name of one of rp2f's methods, which may depend on its options."""
    if not validated(parser, config).method.class_path.startswith("rp2f."):
        return ""
    return str(instantiated({"method": config.method.as_dict()}, method=Method).method.name)
