"""Merging several models into one, as git merges branches that have a common base."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from rp2f.errors import InputError, counted, first_few, require_range
from rp2f.images.names import normalise_name
from rp2f.index.classes import (
    MAX_EDITS,
    ClassRegistry,
    Edit,
    Renaming,
    name_after_edits,
    renamed_tasks,
)
from rp2f.index.image_index import ImageIndex, positions
from rp2f.index.tasks import require_within_limits
from rp2f.model.fusing import LEAST_IMAGES, can_fuse, fuse_encoders, read_sample
from rp2f.model.model import Model
from rp2f.model.updating import require_changeable, set_classes, statistics_part


def merge_models(
    named: Sequence[tuple[str, Model]],
    base: Model | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Model:
    """Merge the other models into the first, and return it. The others may change too.

    Encoders that were adapted separately need a `folder` of unlabelled images.
    """
    if len(named) < 2:
        raise InputError("Merging needs at least two models.")
    models, first = [model for _, model in named], named[0][1]
    everyone = [*named, ("--base", base)] if base else named

    # 1. Check that the models' features are comparable.
    images = None if folder is None else read_sample(folder, first)
    for name, model in everyone:
        _require_compatible(name, model, *named[0], may_fuse=images is not None)
    depths = {model.metadata.preprocessing.bits for _, model in everyone} - {None}
    if len(depths) > 1:
        raise InputError(f"The models read 16-bit photos with different bit depths: {depths}.")

    # 2. Merge the edits, the tasks and the image indexes.
    ancestor = base.registry if base else ClassRegistry()
    case_sensitive = any(model.metadata.case_sensitive for model in models)
    edits, renamings, rename_base = _merge_edits(models, ancestor, case_sensitive)
    renamed = [*zip(models, renamings, strict=True)]
    tasks = renamed_tasks([t for m, rename in renamed for t in renamed_tasks(m.tasks, rename)], str)
    # Only the first model's tasks keep their numbers when they are empty.
    tasks = [task for number, task in enumerate(tasks) if task or number < len(first.tasks)]
    require_within_limits(tasks)
    require_range("The number of edits", len(edits), at_most=MAX_EDITS)
    base_index, indexes = ancestor.with_tasks(tasks, rename_base).index, []
    for (name, model), rename in zip(named, renamings, strict=True):
        _require_no_removed_class(name, model, rename, ancestor.index)
        indexes.append(index := model.registry.with_tasks(tasks, rename).index)
        if lacks := int((base_index.learnt & ~torch.isin(base_index.keys, index.keys)).sum()):
            raise InputError(f"{name} did not grow from --base: it lacks {lacks:,} of its photos.")
    index = _merge_indexes(ImageIndex.joined(indexes), base_index, bool(base))
    index = index.with_decisions(index.keys[:0], first.metadata.can_subtract_images)
    registry = ClassRegistry(tasks, index, edits, case_sensitive=case_sensitive).pruned()

    # 3. Fuse the encoders, if they differ.
    if images is not None and not all(model.has_encoder_of(first) for _, model in everyone):
        fuse_encoders(models, base, images)

    # 4. Add up the statistics. Every model contains the base, which must count only once.
    parts = [statistics_part(model, registry, rename) for model, rename in renamed]
    if base:
        parts.append(statistics_part(base, registry, rename_base, sign=1 - len(models)))
    metadata = first.metadata
    metadata.sources = [*{s.dataset: s for m in models for s in m.metadata.sources}.values()]
    metadata.preprocessing = replace(metadata.preprocessing, bits=next(iter(depths), None))
    metadata.settings["data"]["case_sensitive"] = case_sensitive
    first.fitted.heads.write({})
    try:
        set_classes(first, registry, parts, rename=renamings[0])
    except InputError as error:
        raise InputError(f"Several models learnt or corrected the same photos. {error}") from error
    return first


def _require_compatible(
    name: str, model: Model, first_name: str, first: Model, *, may_fuse: bool
) -> None:
    require_changeable(model.metadata, name)
    model.require_statistics(f"Merging {name}")
    model.registry.require_recorded(f"Merging {name}")
    expected = _feature_settings(first)
    for key, value in _feature_settings(model).items():
        if value != expected[key]:
            raise InputError(f"{name} has the {key} {value}, and {first_name} has {expected[key]}.")
    if model.has_encoder_of(first):
        return
    if not can_fuse(model, first):
        raise InputError(
            f"The encoders of {name} and {first_name} have different weights. Models can be merged "
            "only if neither has trained its encoder, or both have with rp2f-adapters."
        )
    if not may_fuse:
        raise InputError(
            f"The encoders of {name} and {first_name} were adapted separately. To fuse them, pass "
            f"--images with a folder of at least {LEAST_IMAGES} unlabelled photos like theirs."
        )


def _feature_settings(model: Model) -> dict[str, object]:
    how, metadata = model.metadata.preprocessing, model.metadata
    return {
        "encoder": metadata.encoder,
        "image size": how.size,
        "crop": (how.crop, how.crop_mode, how.interpolation),
        "normalisation": (tuple(how.mean), tuple(how.std)),
        **{f"readout.{name}": value for name, value in metadata.pooling._asdict().items()},
        "readout.class_axes": metadata.readout["class_axes"],
    }


def _merge_edits(
    models: Sequence[Model], base: ClassRegistry, case_sensitive: bool
) -> tuple[list[Edit], list[Renaming], Renaming]:
    """Return the merged model's edits, and how to rename each model's classes and the base's."""
    apply = partial(name_after_edits, case_sensitive=case_sensitive)

    # 1. Find the edits that each model has made since the base, and their union.
    own_edits: list[list[Edit]] = []
    union: list[Edit] = []
    for model in models:
        own = _difference(model.metadata.edits, base.edits)
        if not base.tasks:  # skip edits that were undone, or whose old name is a class again
            own = [e for e in own if e.old not in model.registry and apply(own, e.old) != e.old]
        own_edits.append(_without_forgetting(own))
        union += _difference(own, union)
    changes = _without_forgetting(union)
    missing_edits = [_difference(changes, own) for own in own_edits]

    # 2. Every model must give a class the same name, once it has applied the edits that it lacks.
    for name in base.classes or [each.old for each in union]:
        pairs = zip(own_edits, missing_edits, strict=True)
        outcomes = {apply(own + missing, name) for own, missing in pairs}
        if len(outcomes) > 1:
            listed = first_few(sorted("removed" if end is None else repr(end) for end in outcomes))
            raise InputError(f"The models' edits disagree on {name!r}: {listed}. Edit them alike.")

    # 3. Rename by those edits. Of several spellings of one name, the first to be met wins.
    spellings: dict[str, str] = {}

    def rename(edits: list[Edit], name: str) -> str | None:
        new = apply(edits, name)
        return new and spellings.setdefault(normalise_name(new, case_sensitive), new)

    merged = base.edits + union if base.tasks else models[0].metadata.edits + missing_edits[0]
    return merged, [partial(rename, missing) for missing in missing_edits], partial(rename, changes)


def _difference(edits: Sequence[Edit], known: Sequence[Edit]) -> list[Edit]:
    """Return the edits in order, without one occurrence for each of the known ones."""
    unmatched, rest = Counter(known), []
    for each in edits:
        unmatched[each] -= 1
        if unmatched[each] < 0:
            rest.append(each)
    return rest


def _without_forgetting(edits: Sequence[Edit]) -> list[Edit]:
    return [each for each in edits if each.old != each.new]


def _require_no_removed_class(name: str, model: Model, rename: Renaming, base: ImageIndex) -> None:
    """Refuse a model that has added images to a class that another model has removed."""
    labels = model.index.labels[~torch.isin(model.index.keys, base.keys)].unique().tolist()
    classes = model.classes
    if lost := [repr(classes[label]) for label in labels if not rename(classes[label])]:
        raise InputError(
            f"{name} has learnt photos of {first_few(lost)}, which another model has removed. "
            "Use `rp2f edit`, with --remove on the former or --forget on the latter."
        )


def _merge_indexes(rows: ImageIndex, base: ImageIndex, has_base: bool) -> ImageIndex:
    """Reduce all models' rows to one for each image. A corrected label wins over the base's."""
    learnt = rows.keys[rows.learnt]
    if not has_base and (twice := len(learnt) - len(learnt.unique())):
        raise InputError(
            f"More than one model has learnt the same {counted(twice, 'photo')}, which would count "
            "twice. If they grew from one model, pass that as --base."
        )
    # An image's first row wins: a changed label comes first, then a later use, then a learnt row.
    changed = rows.labels != base.labels_of(rows.keys)
    order = (32 * changed + 4 * rows.uses + rows.learnt).argsort(descending=True, stable=True)
    rows, changed = rows.take(order), changed[order]
    first = positions(rows.keys, rows.keys)
    if disputed := len(rows.keys[changed & (rows.labels != rows.labels[first])].unique()):
        raise InputError(f"The models give {counted(disputed, 'photo')} different labels.")
    uses = rows.uses.scatter_reduce(0, first, rows.uses, "amax")
    kept = torch.isin(rows.keys, torch.cat([rows.keys[rows.kept], base.keys[base.kept]]))
    rows = replace(rows, uses=uses, kept=kept).take(first == torch.arange(len(rows)))
    return ImageIndex.empty().including(rows)
