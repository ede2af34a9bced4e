"""Migrate configuration files, which may be partial, and the full settings of stored runs."""

from typing import Any

from rp2f.config.settings import Settings, result_settings

_FITTED_STEPS = ("solve_head", "move_statistics", "realign_heads", "gaussian_head")
_MOVED = (*_FITTED_STEPS, "wide_features", "task_statistics")
_OLD_GRIDS = [2, 2]  # what `wide_features: true` and `frozen` meant in format 1
_OLD_L2 = 1e-4  # what `solve_head: true` and `frozen` meant in format 1

# Values of the options that format 1 lacked, which reproduce its behaviour.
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
_READOUT = dict.fromkeys((*_FITTED_STEPS, "wide_features", "task_heads"), True) | {
    "l2": 1e-3,
    "grids": None,
    "unit_length": False,
    "mirror": False,
    "task_statistics": False,
    "probe_images": 1000,
}

# Values of the options that format 2 lacked, which reproduce its behaviour.
READOUT_OF_FORMAT_2 = {
    "inner_features": False,
    "power": 1.0,
    "class_axes": 0,
    "drift_errors": False,
}


def migrated_config(config: Settings, *, of_a_run: bool = False) -> Settings:
    """Return a configuration in the current format.

    Format 1 had the read-out's options under `method`. It took listed tasks in their own order,
    whatever `class_order_seed` said, so that is dropped from a file that is `of_a_run`.
    """
    data = config.get("data")
    if of_a_run and isinstance(data, dict) and isinstance(data.get("tasks"), list):
        config = config | {"data": data | {"class_order_seed": None}}
    flat = result_settings(config)
    if "." in (method := _class_name(flat, "method")):
        return config
    rest, old = _split(config)
    stated = config.get("format") == 1
    has_stages = _class_name(flat, "backbone") == "ResNet"
    if stated and method == "Frozen":
        old |= {"solve_head": True, **({"wide_features": True} if has_stages else {})}
    if stated and "method.probe_images" in flat:
        old["probe_images"] = flat["method.probe_images"]
    if isinstance(tuned := rest.get("tuned"), dict):
        rest["tuned"] = {name: _migrated_tuned(options) for name, options in tuned.items()}
    if all(old.get(name) is False for name in _FITTED_STEPS):
        return rest | {"readouts": ["native"]}
    pools = has_stages or not _class_name(flat, "backbone")
    given = config.get("readout")
    if not old or not isinstance(given, dict | None):
        return rest
    return rest | {"readout": _readout_options(old, pools) | (given or {})}


def settings_from_format_1(stored: Settings) -> Settings:
    """Convert a run's settings to format 2, with every option filled in."""
    config = migrated_config(stored | {"format": 1}, of_a_run=True)
    for key in ("backbone", "method"):
        if added := _CLASSES.get(_class_name(result_settings(config), key)):
            config[key] = config[key] | {"init_args": added | config[key].get("init_args", {})}
    return (_RUN | config) | {
        "format": 2,
        "data": _DATA | config.get("data", {}),
        "optimizer": {"cooldown": 0.0, "muon": 0.0} | config.get("optimizer", {}),
        "readout": _READOUT | config.get("readout", {}),
    }


def settings_from_format_2(stored: Settings) -> Settings:
    """Convert a run's or a model's settings to format 3. Format 2 ignored a label's case."""
    added = {"data": {"case_sensitive": False}, "readout": READOUT_OF_FORMAT_2}
    if _class_name(result_settings(stored), "method") in ("FusedAdapters", "RanPAC"):
        options = {"patch_share": 0.5} | stored["method"].get("init_args", {})
        stored = stored | {"method": stored["method"] | {"init_args": options}}
    groups = (group for group in added if isinstance(stored.get(group), dict))
    return stored | {group: added[group] | stored[group] for group in groups}


def migrated_settings(stored: Settings) -> Settings:
    """Migrate the settings in a run's `config.yaml`, which does not say which release wrote it."""
    stored = settings_from_format_1(stored) if stored.get("format") == 1 else stored
    return settings_from_format_2(stored)


def _class_name(flat: Settings, key: str) -> str:
    """Return the class that `key` names, without its package if that is rp2f's."""
    name = str(flat.get(f"{key}.class_path") or flat.get(key) or "")
    return name.rpartition(".")[2] if name.startswith("rp2f.") else name


def _split(settings: Settings, prefix: str = "") -> tuple[Settings, Settings]:
    """Split the settings, nested or dotted, into those that stay and those that have moved."""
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


def _readout_options(old: Settings, pools: bool) -> Settings:
    new = {name: bool(value) if name in _MOVED else value for name, value in old.items()}
    if l2 := old.get("solve_head"):
        new["l2"] = _OLD_L2 if l2 is True else l2
    if old.get("wide_features") is True and pools:
        new["grids"] = _OLD_GRIDS
    return new


def _migrated_tuned(options: Any) -> Any:
    if not isinstance(options, dict):
        return options
    rest, old = _split(options, "method.")
    return rest | {"readout": _readout_options(old, True)} if old else options
