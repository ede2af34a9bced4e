"""Configurations, which may be partial, and the whole settings of stored runs."""

from typing import Any

from rp2f.config.settings import Settings, result_settings

_REPAIRS = ("solve_head", "move_statistics", "realign_heads", "gaussian_head")
_MOVED = (*_REPAIRS, "wide_features", "task_statistics")
_FIRST_GRIDS = [2, 2]  # of `wide_features: true` and of `frozen`
_FIRST_L2 = 1e-4  # of `solve_head: true` and of `frozen`

# What format 1 did where it had no option yet.
_RUN = {"readouts": None, "label_smoothing": 0.0, "lr_scheduler": None, "bfloat16": False}
_DATA = {
    **dict.fromkeys(("unrelated", "bit_depth", "crop", "first_task")),
    **{"layout": "auto", "transforms": [], "scenario": "classes", "train_crop": 1.0},
    **{"stages": 5, "disjoint": 0.5, "scattered": 0.1, "window": 500, "score_every": 1000},
}
_CLASSES = {
    "ResNet": {"kaiming": False},
    "RP2F": {"fusion": True, "period": 10},
    "Joint": {"prefixes": False},
}
_READOUT = dict.fromkeys((*_REPAIRS, "wide_features", "task_heads"), True) | {
    "l2": 1e-3,
    "grids": None,
    "unit_length": False,
    "mirror": False,
    "task_statistics": False,
    "probe_images": 1000,
}

# What format 2 did where it had no option yet.
READOUT_OF_FORMAT_2 = {
    "inner_features": False,
    "power": 1.0,
    "class_axes": 0,
    "drift_errors": False,
}


def migrated_config(config: Settings, *, of_a_run: bool = False) -> Settings:
    """Return a configuration in today's spelling.

    Format 1 had the read-out's options under `method`. It took listed tasks in their own order,
    whatever `class_order_seed` said, so that is dropped from a file that is `of_a_run`.
    """
    data = config.get("data")
    if of_a_run and isinstance(data, dict) and isinstance(data.get("tasks"), list):
        config = config | {"data": data | {"class_order_seed": None}}
    flat = result_settings(config)
    if "." in (method := _own_class(flat, "method")):
        return config
    rest, old = _split(config)
    stated = config.get("format") == 1
    has_stages = _own_class(flat, "backbone") == "ResNet"
    if stated and method == "Frozen":
        old |= {"solve_head": True, **({"wide_features": True} if has_stages else {})}
    if stated and "method.probe_images" in flat:
        old["probe_images"] = flat["method.probe_images"]
    if isinstance(tuned := rest.get("tuned"), dict):
        rest["tuned"] = {name: _tuned(options) for name, options in tuned.items()}
    if all(old.get(name) is False for name in _REPAIRS):
        return rest | {"readouts": ["native"]}
    pools = has_stages or not _own_class(flat, "backbone")
    given = config.get("readout")
    if not old or not isinstance(given, dict | None):
        return rest
    return rest | {"readout": _readout(old, pools) | (given or {})}


def settings_from_format_1(stored: Settings) -> Settings:
    """A run's, with every option spelt out."""
    config = migrated_config(stored | {"format": 1}, of_a_run=True)
    for key in ("backbone", "method"):
        if added := _CLASSES.get(_own_class(result_settings(config), key)):
            config[key] = config[key] | {"init_args": added | config[key].get("init_args", {})}
    return (_RUN | config) | {
        "format": 2,
        "data": _DATA | config.get("data", {}),
        "optimizer": {"cooldown": 0.0, "muon": 0.0} | config.get("optimizer", {}),
        "readout": _READOUT | config.get("readout", {}),
    }


def settings_from_format_2(stored: Settings) -> Settings:
    """A run's or a model's. Format 2 took no notice of a label's case."""
    added = {"data": {"case_sensitive": False}, "readout": READOUT_OF_FORMAT_2}
    groups = (group for group in added if isinstance(stored.get(group), dict))
    return stored | {group: added[group] | stored[group] for group in groups}


def migrated_settings(stored: Settings) -> Settings:
    """Return the settings in a run's `config.yaml`, which does not say which release wrote it."""
    return settings_from_format_2(
        settings_from_format_1(stored) if stored.get("format") == 1 else stored
    )


def _own_class(flat: Settings, key: str) -> str:
    """Without its package, if that is rp2f's."""
    name = str(flat.get(f"{key}.class_path") or flat.get(key) or "")
    return name.rpartition(".")[2] if name.startswith("rp2f.") else name


def _split(settings: Settings, prefix: str = "") -> tuple[Settings, Settings]:
    """The options that have moved come second, however they are nested or dotted."""
    rest, moved = {}, {}
    for key, value in settings.items():
        group, _, name = f"{prefix}{key}".replace(".init_args", "").partition(".")
        if group == "method" and name in _MOVED:
            moved[name] = value
        elif group == "method" and isinstance(value, dict):
            rest[key], inner = _split(value, f"{prefix}{key}.")
            moved |= inner
        else:
            rest[key] = value
    return rest, moved


def _readout(old: Settings, pools: bool) -> Settings:
    new = {name: bool(value) if name in _MOVED else value for name, value in old.items()}
    if l2 := old.get("solve_head"):
        new["l2"] = _FIRST_L2 if l2 is True else l2
    if old.get("wide_features") is True and pools:
        new["grids"] = _FIRST_GRIDS
    return new


def _tuned(options: Any) -> Any:
    if not isinstance(options, dict):
        return options
    rest, old = _split(options, "method.")
    return rest | {"readout": _readout(old, True)} if old else options
