"""Noticing that a stored run's inputs have changed: its images, weights, callbacks or own code.

`fit`, `rescore` and `sweep` all ask `changes_since`.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name as resolve_class
from typing import Any

from lightning.pytorch import callbacks

from rp2f.config.settings import Settings, as_list
from rp2f.console import note
from rp2f.data.module import TaskDataModule
from rp2f.data.unrelated import sample_checksum
from rp2f.index import digests
from rp2f.results.record import CALLBACKS, DOMAINS, IMAGES, Inputs, Record
from rp2f.storage.migrations.images import NO_FINGERPRINTS
from rp2f.storage.stored_run import StoredRun
from rp2f.training.run_config import RunConfig
from rp2f.training.source_code import source_digests

_MONITORS = (
    *(callbacks.DeviceStatsMonitor, callbacks.LearningRateMonitor),
    *(callbacks.ModelSummary, callbacks.ThroughputMonitor),
)


def inputs_of(config: RunConfig, data: TaskDataModule | None) -> Inputs:
    """Return a fingerprint of each thing that decides a run's result, besides its settings.

    `data` has read its images, or is None if they are gone.
    """
    settings, acting = config.settings, _acting_callbacks(config.settings)
    parts = [settings[k] for k in ("backbone", "method", "optimizer", "lr_scheduler", "readouts")]
    parts += [settings["data"]["transforms"], settings["trainer"].get("plugins"), acting]
    named = {text.rpartition(".")[0] for text in _texts(parts)} & sys.modules.keys()
    inputs: Inputs = {**(data.fingerprints if data else dict.fromkeys(IMAGES))}
    if not data and settings["data"]["scenario"] == "domains":
        inputs[DOMAINS] = None
    inputs |= {f"source of {name}": text for name, text in sorted(source_digests(named).items())}
    if acting:
        inputs[CALLBACKS] = ", ".join(map(_describe, acting))
    if config.parent:
        inputs["starting model"] = config.parent.checkpoint.fingerprint()
    elif isinstance(file := settings["backbone"].get("init_args", {}).get("weights"), str):
        inputs["backbone.weights"] = None  # a run that has begun can do without the file
        with suppress(OSError):
            inputs["backbone.weights"] = f"{digests.of_file(Path(file).expanduser()) % 2**48:012x}"
    return inputs


def changes_since(
    record: Record,
    config: RunConfig,
    data: TaskDataModule | None,
    saved: StoredRun | None = None,
    *,
    only_images: bool = False,
) -> list[str]:
    """Return a line for each input of this run that is known to differ from the record's.

    With the `saved` run that the record is from, the images' split and size are compared too.
    """
    was, now, lines = record.inputs or {}, inputs_of(config, data), []
    if record.inputs is None:  # only its settings are known
        had = record.config.get("trainer", {}).get("callbacks") or []
        if added := [
            _describe(x) for x in _acting_callbacks(config.settings) if x not in as_list(had)
        ]:
            lines.append(f"  {CALLBACKS}: now also {', '.join(added)}")
    else:
        for key in (*IMAGES, DOMAINS) if only_images else was | now:
            old, new = was.get(key, "none"), now.get(key, "none")
            if old != new and None not in (old, new):
                lines.append(f"  {key}: was {old}, now {new}")
    if not (data and saved):
        return lines
    held, held_now = ([s.held_out for s in own.sources if s.held_out] for own in (saved, data))
    if (data.scored_tasks, data.preprocessing, held_now) != (
        record.tasks,
        saved.checkpoint.model.preprocessing,
        held,
    ):
        lines.append(f"  data.root: {data.root} holds other classes or images")
    if data.unrelated and sample_checksum(data.unrelated) != record.unrelated:
        lines.append(f"  data.unrelated: {data.options.unrelated} holds other images")
    if not lines and record.inputs is None and not data.options.is_public:
        note(NO_FINGERPRINTS)
    return lines


def _acting_callbacks(settings: Settings) -> list[Settings]:
    """Return the callbacks that may change the training: all but monitors and `only_watches`."""
    given = as_list(settings["trainer"].get("callbacks") or [])
    kinds = [(each, resolve_class(each["class_path"])) for each in given]
    return [
        x for x, kind in kinds if not (kind in _MONITORS or getattr(kind, "only_watches", False))
    ]


def _describe(callback: dict[str, Any]) -> str:
    options = callback.get("init_args", {}) | callback.get("dict_kwargs", {})
    digest = digests.short([json.dumps(options, sort_keys=True).encode()])  # they may name files
    return callback["class_path"] + (f" ({digest})" if options else "")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
