"""One model from several, as git merges branches."""

from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import chain

import torch

from rp2f.data.catalogue import MAX_EDITS, Catalogue, Edit, Renaming, after, regrouped
from rp2f.data.images import ImageSet
from rp2f.data.ledger import Ledger, positions
from rp2f.data.names import reading
from rp2f.data.tasks import require_within_limits
from rp2f.errors import InputError, counted, require_range, some
from rp2f.model.fusing import LEAST_IMAGES, can_fuse, fuse_encoders
from rp2f.model.model import Model
from rp2f.model.updating import adopt, part_of, require_changeable

_BASE = "--base"


def require_several(models: Sized) -> None:
    if len(models) < 2:
        raise InputError("Merging needs at least two models.")


def merge(
    named: Sequence[tuple[str, Model]], base: Model | None = None, images: ImageSet | None = None
) -> Model:
    """The first model, changed to know all that the others do. It may change those too.

    Encoders that were adapted apart need unlabelled `images`.
    """
    everyone = [*named, *([(_BASE, base)] if base else [])]
    for name, model in everyone:
        _require_alike(name, model, *named[0], may_fuse=images is not None)
    depths = {model.description.preprocessing.bits for _, model in everyone} - {None}
    if len(depths) > 1:
        raise InputError(f"The models read 16-bit photos with different bit depths: {depths}.")
    models, ancestor = [model for _, model in named], base.catalogue if base else Catalogue()
    case_sensitive = any(model.description.case_sensitive for model in models)
    edits, renamings, from_base = _edits(named, ancestor, case_sensitive)
    tasks = regrouped(_renamed_tasks(models, renamings), str)
    own = len(models[0].tasks)
    require_within_limits(tasks := [*tasks[:own], *filter(None, tasks[own:])])

    require_range("The number of edits", len(edits), at_most=MAX_EDITS)
    ledgers = {}
    for index, ((name, model), rename) in enumerate(zip(named, renamings, strict=True)):
        _require_nothing_lost(name, model.catalogue, rename, ancestor.ledger)
        ledgers[index, name] = model.catalogue.with_tasks(tasks, rename).ledger
    ledger = _photos(ledgers, ancestor.with_tasks(tasks, from_base).ledger, bool(base))
    merged = Catalogue(tasks, ledger, edits, case_sensitive=case_sensitive).pruned()

    if images is not None and not all(model.encodes_as(models[0]) for _, model in everyone):
        fuse_encoders(models, base, images)
    parts = [part_of(m, merged, rename) for m, rename in zip(models, renamings, strict=True)]
    if base:
        parts.append(part_of(base, merged, from_base, sign=1 - len(models)))
    first, sources = models[0], chain(*(model.description.sources for model in models))
    first.description.sources = [*{source.dataset: source for source in sources}.values()]
    first.description.preprocessing = replace(
        first.description.preprocessing, bits=next(iter(depths), None)
    )
    first.description.settings["data"]["case_sensitive"] = case_sensitive
    first.fitted.heads.write({})
    try:
        adopt(first, merged, parts, rename=renamings[0])
    except InputError as error:
        raise InputError(f"Several models learnt or corrected the same photos. {error}") from error
    return first


def _require_alike(
    name: str, model: Model, first_name: str, first: Model, *, may_fuse: bool
) -> None:
    require_changeable(model, name)
    try:
        model.require_statistics("Merging")
        model.require_recorded("Merging")
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    own, usual = _encoding(model), _encoding(first)
    if differing := [key for key in own if own[key] != usual[key]]:
        key = differing[0]
        raise InputError(f"{name} has the {key} {own[key]}, and {first_name} has {usual[key]}.")
    if model.encodes_as(first):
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
    how, about = model.description.preprocessing, model.description
    return {
        "encoder": about.encoder,
        "image size": how.size,
        "crop": (how.crop, how.crop_mode, how.interpolation),
        "normalisation": (tuple(how.mean), tuple(how.std)),
        **{f"readout.{name}": value for name, value in about.pooling._asdict().items()},
        "readout.class_axes": about.readout["class_axes"],
    }


def _edits(
    named: Sequence[tuple[str, Model]], base: Catalogue, case_sensitive: bool
) -> tuple[list[Edit], list[Renaming], Renaming]:
    """All of them; how those of the others rename each model's classes; and the base's."""
    edited = partial(after, case_sensitive=case_sensitive)
    news = []
    for _, model in named:
        own = _without(model.description.edits, base.edits)
        if not base.tasks:  # a name that is in use means that class
            own = [e for e in own if e.old not in model.catalogue and edited(own, e.old) != e.old]
        news.append(own)
    union: list[Edit] = []
    for own in news:
        union += _without(own, union)
    others = [[e for e in _without(union, own) if e.old != e.new] for own in news]
    for name in base.classes or [each.old for each in union]:
        firsts = (edited([each for each in own if each.old != each.new], name) for own in news)
        ends = {now and edited(rest, now) for now, rest in zip(firsts, others, strict=True)}
        if len(ends) > 1:
            fates = some(sorted("removed" if end is None else repr(end) for end in ends))
            raise InputError(f"The models' edits disagree on {name!r}: {fates}. Edit them alike.")
    spellings: dict[str, str] = {}

    def renamed(edits: list[Edit], name: str) -> str | None:
        new = edited(edits, name)
        return new and spellings.setdefault(reading(new, case_sensitive), new)

    everything = [each for each in union if each.old != each.new]
    logs = [*base.edits, *union] if base.tasks else named[0][1].description.edits + others[0]
    return logs, [partial(renamed, rest) for rest in others], partial(renamed, everything)


def _without(edits: Sequence[Edit], known: Sequence[Edit]) -> list[Edit]:
    left, found = Counter(known), []
    for each in edits:
        left[each] -= 1
        found += [each] * (left[each] < 0)
    return found


def _renamed_tasks(models: Sequence[Model], renamings: Sequence[Renaming]) -> list[list[str]]:
    pairs = zip(models, renamings, strict=True)
    return [task for model, rename in pairs for task in regrouped(model.tasks, rename)]


def _require_nothing_lost(name: str, model: Catalogue, rename: Renaming, base: Ledger) -> None:
    own = model.ledger.labels[~torch.isin(model.ledger.keys, base.keys)].unique().tolist()
    if lost := [repr(model.classes[label]) for label in own if not rename(model.classes[label])]:
        raise InputError(
            f"{name} has learnt photos of {some(lost)}, which another of the models has removed. "
            "Use `rp2f edit`, with --remove on the former or --forget on the latter."
        )


def _photos(ledgers: Mapping[tuple[int, str], Ledger], base: Ledger, has_base: bool) -> Ledger:
    """A label that one model has corrected wins over the base's."""
    for (_, name), own in ledgers.items():
        if lacking := int((base.learnt & ~torch.isin(base.keys, own.keys)).sum()):
            raise InputError(
                f"{name} did not grow from {_BASE}: it lacks {counted(lacking, 'photo')}."
            )
    rows = Ledger.joined([*ledgers.values()])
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
    return Ledger.empty().including(rows).settled(rows.keys[:0])
