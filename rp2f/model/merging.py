"""One model from several, as git merges branches."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import torch

from rp2f.errors import InputError, counted, first_few, require_range
from rp2f.images.names import normalise_name
from rp2f.index.classes import MAX_EDITS, ClassRegistry, Edit, Renaming, after, renamed_tasks
from rp2f.index.image_index import ImageIndex, positions
from rp2f.index.tasks import require_within_limits
from rp2f.model.fusing import LEAST_IMAGES, can_fuse, fuse_encoders, read_sample
from rp2f.model.model import Model
from rp2f.model.updating import require_changeable, set_classes, statistics_part

_BASE = "--base"


def merge_models(
    named: Sequence[tuple[str, Model]],
    base: Model | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Model:
    """Change the first model to know all that the others do, and return it. They may change too.

    Encoders that were adapted apart need a `folder` of unlabelled images.
    """
    if len(named) < 2:
        raise InputError("Merging needs at least two models.")
    images = None if folder is None else read_sample(folder, named[0][1])
    everyone = [*named, *([(_BASE, base)] if base else [])]
    for name, model in everyone:
        _require_alike(name, model, *named[0], may_fuse=images is not None)
    depths = {model.metadata.preprocessing.bits for _, model in everyone} - {None}
    if len(depths) > 1:
        raise InputError(f"The models read 16-bit photos with different bit depths: {depths}.")
    models, ancestor = [model for _, model in named], base.registry if base else ClassRegistry()
    case_sensitive = any(model.metadata.case_sensitive for model in models)
    edits, renamings, from_base = _edits(named, ancestor, case_sensitive)
    tasks = renamed_tasks(_renamed_tasks(models, renamings), str)
    own = len(models[0].tasks)
    require_within_limits(tasks := [*tasks[:own], *filter(None, tasks[own:])])

    require_range("The number of edits", len(edits), at_most=MAX_EDITS)
    indexes = {}
    for number, ((name, model), rename) in enumerate(zip(named, renamings, strict=True)):
        _require_nothing_lost(name, model.registry, rename, ancestor.index)
        indexes[number, name] = model.registry.with_tasks(tasks, rename).index
    index = _photos(indexes, ancestor.with_tasks(tasks, from_base).index, bool(base))
    merged = ClassRegistry(tasks, index, edits, case_sensitive=case_sensitive).pruned()

    if images is not None and not all(model.has_encoder_of(models[0]) for _, model in everyone):
        fuse_encoders(models, base, images)
    parts = [
        statistics_part(m, merged, rename) for m, rename in zip(models, renamings, strict=True)
    ]
    if base:
        parts.append(statistics_part(base, merged, from_base, sign=1 - len(models)))
    first, sources = models[0], chain(*(model.metadata.sources for model in models))
    first.metadata.sources = [*{source.dataset: source for source in sources}.values()]
    first.metadata.preprocessing = replace(
        first.metadata.preprocessing, bits=next(iter(depths), None)
    )
    first.metadata.settings["data"]["case_sensitive"] = case_sensitive
    first.fitted.heads.write({})
    try:
        set_classes(first, merged, parts, rename=renamings[0])
    except InputError as error:
        raise InputError(f"Several models learnt or corrected the same photos. {error}") from error
    return first


def _require_alike(
    name: str, model: Model, first_name: str, first: Model, *, may_fuse: bool
) -> None:
    require_changeable(model.metadata, name)
    try:
        model.require_statistics("Merging")
        model.registry.require_recorded("Merging")
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    own, usual = _encoding(model), _encoding(first)
    if differing := [key for key in own if own[key] != usual[key]]:
        key = differing[0]
        raise InputError(f"{name} has the {key} {own[key]}, and {first_name} has {usual[key]}.")
    if model.has_encoder_of(first):
        return
    if not can_fuse(model, first):
        raise InputError(
            f"The encoders of {name} and {first_name} have different weights, so their features do "
            "not compare. They merge only if neither has trained, or both as rp2f-adapters."
        )
    if not may_fuse:
        raise InputError(
            f"The encoders of {name} and {first_name} were adapted apart. To fuse them, pass "
            f"--images with a folder of at least {LEAST_IMAGES} unlabelled photos like theirs."
        )


def _encoding(model: Model) -> dict[str, object]:
    how, metadata = model.metadata.preprocessing, model.metadata
    return {
        "encoder": metadata.encoder,
        "image size": how.size,
        "crop": (how.crop, how.crop_mode, how.interpolation),
        "normalisation": (tuple(how.mean), tuple(how.std)),
        **{f"readout.{name}": value for name, value in metadata.pooling._asdict().items()},
        "readout.class_axes": metadata.readout["class_axes"],
    }


def _edits(
    named: Sequence[tuple[str, Model]], base: ClassRegistry, case_sensitive: bool
) -> tuple[list[Edit], list[Renaming], Renaming]:
    """All of them; how those of the others rename each model's classes; and the base's."""
    edited = partial(after, case_sensitive=case_sensitive)
    news = []
    for _, model in named:
        own = _without(model.metadata.edits, base.edits)
        if not base.tasks:  # a name that is in use means that class
            own = [e for e in own if e.old not in model.registry and edited(own, e.old) != e.old]
        news.append(own)
    union: list[Edit] = []
    for own in news:
        union += _without(own, union)
    others = [[e for e in _without(union, own) if e.old != e.new] for own in news]
    for name in base.classes or [each.old for each in union]:
        firsts = (edited([each for each in own if each.old != each.new], name) for own in news)
        ends = {now and edited(rest, now) for now, rest in zip(firsts, others, strict=True)}
        if len(ends) > 1:
            fates = first_few(sorted("removed" if end is None else repr(end) for end in ends))
            raise InputError(f"The models' edits disagree on {name!r}: {fates}. Edit them alike.")
    spellings: dict[str, str] = {}

    def renamed(edits: list[Edit], name: str) -> str | None:
        new = edited(edits, name)
        return new and spellings.setdefault(normalise_name(new, case_sensitive), new)

    everything = [each for each in union if each.old != each.new]
    logs = [*base.edits, *union] if base.tasks else named[0][1].metadata.edits + others[0]
    return logs, [partial(renamed, rest) for rest in others], partial(renamed, everything)


def _without(edits: Sequence[Edit], known: Sequence[Edit]) -> list[Edit]:
    left, found = Counter(known), []
    for each in edits:
        left[each] -= 1
        found += [each] * (left[each] < 0)
    return found


def _renamed_tasks(models: Sequence[Model], renamings: Sequence[Renaming]) -> list[list[str]]:
    pairs = zip(models, renamings, strict=True)
    return [task for model, rename in pairs for task in renamed_tasks(model.tasks, rename)]


def _require_nothing_lost(
    name: str, model: ClassRegistry, rename: Renaming, base: ImageIndex
) -> None:
    own = model.index.labels[~torch.isin(model.index.keys, base.keys)].unique().tolist()
    if lost := [repr(model.classes[label]) for label in own if not rename(model.classes[label])]:
        raise InputError(
            f"{name} has learnt photos of {first_few(lost)}, which another model has removed. "
            "Use `rp2f edit`, with --remove on the former or --forget on the latter."
        )


def _photos(
    indexes: Mapping[tuple[int, str], ImageIndex], base: ImageIndex, has_base: bool
) -> ImageIndex:
    """A label that one model has corrected wins over the base's."""
    for (_, name), own in indexes.items():
        if lacking := int((base.learnt & ~torch.isin(base.keys, own.keys)).sum()):
            raise InputError(
                f"{name} did not grow from {_BASE}: it lacks {counted(lacking, 'photo')}."
            )
    rows = ImageIndex.joined([*indexes.values()])
    learnt = rows.keys[rows.learnt]
    if not has_base and (twice := len(learnt) - len(learnt.unique())):
        raise InputError(
            f"More than one model has learnt the same {counted(twice, 'photo')}, which would count "
            f"twice. If they grew from one model, pass that as {_BASE}."
        )
    changed = rows.labels != base.labels_of(rows.keys)
    order = (4 * (8 * changed + rows.uses) + rows.learnt).argsort(descending=True, stable=True)
    rows, changed = rows.take(order), changed[order]
    first = positions(rows.keys, rows.keys)
    if disputed := len(rows.keys[changed & (rows.labels != rows.labels[first])].unique()):
        raise InputError(f"The models give {counted(disputed, 'photo')} different labels.")
    uses = rows.uses.scatter_reduce(0, first, rows.uses, "amax")
    kept = torch.isin(rows.keys, torch.cat([rows.keys[rows.kept], base.keys[base.kept]]))
    rows = replace(rows, uses=uses, kept=kept).take(first == torch.arange(len(rows)))
    return ImageIndex.empty().including(rows).settled(rows.keys[:0])
