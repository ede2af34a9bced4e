"""Resolving a run's settings from its layers, in the order that docs/settings.md describes.

Each overrides those before it: what a model passes on, a shipped protocol, the recipe, the
method's file, the values that are `tuned` for the method, the user's other files, and the flags.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jsonargparse import Namespace

from rp2f.config.parser import Layer, Parser, merged, validated
from rp2f.config.settings import Settings, build_objects
from rp2f.errors import InputError
from rp2f.methods import Method
from rp2f.storage.config_files import read_layer, shipped

NO_RECIPE = "none"


class _Tuned(NamedTuple):
    """The entry that a protocol's `tuned` key has for the chosen method.

    Args:
        layer: The layer that chose the method, or None for a flag.
        classes: The chosen classes, if a flag or a keyword named them and not a file.
    """

    entry: Settings
    layer: Layer | None = None
    classes: Settings | None = None

    def added_to(self, layers: list[Layer]) -> list[Layer]:
        """Put its options after the method's file, or else before the keyword or the flag."""
        options = {k: v for k, v in self.entry.items() if k not in ("recipe", "readout")}
        if not options:
            return layers
        form = {"class_path": options.pop("class_path")} if "class_path" in options else {}
        added = [Layer({"method": x}) for x in (self.classes, form | {"init_args": options}) if x]
        at = 0 if self.layer else len(layers)
        if self.layer in layers:
            at = layers.index(self.layer) + (self.classes is None)
        return [*layers[:at], *added, *layers[at:]]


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
    table, choice = _tuned_table([*protocols, *own]), _last_naming("method", [*protocols, *own])
    tuned = _Tuned({})
    if choice and choice.file and choice.shipped_as == "methods":
        tuned = _Tuned(table.get(choice.file.stem, {}), choice)
    # A tuned class may have options that the flags set, so the first merge needs it too.
    first = [*protocols, *(own if "recipe" in tuned.entry else tuned.added_to(own))]
    config = merged(parser, first, flags)

    by_flag = _flag_names_class("method", config, first, "RP2F")
    if table and (by_flag or (choice and not choice.file)):
        entry = table.get(_method_name(parser, config), {})
        entry = {} if "class_path" in entry else entry  # the user has named the class
        tuned = _Tuned(entry, None if by_flag else choice, _classes_of(config.method))
    elif choice and any("recipe" in each for each in choice.settings.get("tuned", {}).values()):
        # A protocol sets up its own method itself, but may still give it a recipe.
        entry = choice.settings["tuned"].get(_method_name(parser, merged(parser, [choice])), {})
        tuned = _Tuned(entry if "recipe" in entry else {}, choice)
    usual = tuned.entry.get("recipe")
    recipe = config.recipe or (usual if not inherited and _suits_recipes(config) else None)
    if usual not in (None, recipe):  # the tuned values hold only under their recipe
        tuned = _Tuned({})

    naming = _last_naming("optimizer", own)
    if naming or _flag_names_class("optimizer", config, first, "SteppedSGD"):
        # It starts from its own defaults, and not from the protocol's settings for SGD.
        at = min(end_of_protocol, own.index(naming)) if naming else end_of_protocol
        own.insert(at, Layer({"optimizer": None}))
    readout = [Layer({"readout": tuned.entry["readout"]})] if "readout" in tuned.entry else []
    final = [*protocols, *_recipe(recipe), *readout, *tuned.added_to(own)]
    if [x.settings for x in final] != [x.settings for x in first]:
        config = merged(parser, final, flags)
    if usual or recipe:  # so that a printed configuration does not get the recipe's settings again
        config.recipe = NO_RECIPE
    return config


def _suits_recipes(config: Namespace) -> bool:
    """Whether a run has the backbone and the scenario that the shipped recipes were chosen for."""
    is_own = getattr(config.backbone, "class_path", "") == "rp2f.networks.ResNet"
    return is_own and getattr(config.data, "scenario", "") == "classes"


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
    return str(build_objects({"method": config.method.as_dict()}, method=Method).method.name)
