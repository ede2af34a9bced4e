"""Changing what a model knows, without training: more photos, corrections and edits."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from rp2f.config.options import ORACLE
from rp2f.errors import InputError, first_few, require_range
from rp2f.images.names import usable_name
from rp2f.index.classes import MAX_EDITS, ClassRegistry, Edit, Renaming, labels_among, renamed_tasks
from rp2f.index.image_set import ImageSet
from rp2f.model.model import Model
from rp2f.readouts.class_statistics import StatisticsPart, update_statistics
from rp2f.storage.schema import ModelMetadata


def add_images(model: Model, registry: ClassRegistry, photos: ImageSet) -> None:
    """Bring the model to a later catalogue. `photos` are those that it has changed."""
    before = model.registry
    changed = registry.tasks != before.tasks or not registry.index.has_learnt_same(before.index)
    if changed:
        model.require_statistics("Learning a single class, or photos of a known one,")
        model.fitted.heads.write({})  # which only the tasks' old images could solve again
    set_classes(
        model, registry, [statistics_part(model, registry)] if model.statistics else [], photos
    )


def edit(model: Model, edits: Sequence[Edit]) -> list[str]:
    """Apply them in order, and say what each did."""
    report, total = [], len(model.metadata.edits) + len(edits)
    require_range("The number of edits", total, at_most=MAX_EDITS)
    for index, (typed, new) in enumerate(edits):
        known = model.registry
        old = known.spelt(typed)
        if typed == new:
            report.append(_forget(model, old))
            continue
        if old not in known:
            close = get_close_matches(old, known.classes, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {first_few(known.classes)}."
            raise InputError(f"The model has no class {typed!r}. {hint}")
        if new is not None and known.spelt(new := usable_name(new)) not in (old, new):
            new = known.spelt(new)
        if combines := new is not None and new != old and new in known:
            _require_combinable(known, old, str(new), edits[index + 1 :])
        if new != old:
            _apply(model, Edit(old, new), refit=new is None or combines)
        verb = "Combined {!r} with {!r}." if combines else "Renamed {!r} to {!r}."
        report.append(f"Removed {old!r}." if new is None else verb.format(old, new))
    return report


def statistics_part(
    model: Model, registry: ClassRegistry, rename: Renaming = str, sign: int = 1
) -> StatisticsPart:
    assert model.statistics
    labels = labels_among(registry.classes, map(rename, model.classes))
    return StatisticsPart(model.statistics, model.index, labels, sign)


def set_classes(
    model: Model,
    registry: ClassRegistry,
    parts: Sequence[StatisticsPart],
    photos: ImageSet | None = None,
    rename: Renaming = str,
) -> None:
    """Give the model these classes, and the statistics that the `parts`, if any, make of them."""
    if parts:
        lookup = model.lookup(ImageSet.empty([]) if photos is None else photos)
        statistics = update_statistics(registry.index, len(registry.classes), parts, lookup)
        model.fitted.drift.end()  # an unfinished stream's copy of the statistics
        model.fitted.gaussians.fit(statistics, registry.index, model.device, model.in_series)

    def now(name: str | None) -> str | None:
        return new if name and (new := rename(name)) and new in registry else None

    metadata, model.index = model.metadata, registry.index
    model.metadata = replace(
        metadata,
        tasks=registry.tasks,
        learnt=len(registry.tasks),
        lessons=[[*map(now, lesson)] for lesson in metadata.lessons],
        edits=registry.edits,
        sources=[
            replace(s, unrecorded=[*filter(None, map(now, s.unrecorded))]) for s in metadata.sources
        ],
    )


def require_changeable(metadata: ModelMetadata, name: object) -> None:
    """Refuse a model that can neither learn more nor be edited or merged."""
    if ORACLE in metadata.readouts:
        raise InputError(
            f"{name} has the oracle read-out, which needs all training images for every change. "
            "Fit it without that, and use `rp2f rescore` for the oracle."
        )
    if metadata.mid_task:
        raise InputError(
            f"{name} was saved in the middle of task {metadata.learnt + 1}. "
            "Finish that task first, with the command that began it."
        )


def _apply(model: Model, change: Edit, *, refit: bool) -> None:
    def rename(name: str) -> str | None:
        return change.new if name == change.old else name

    known = model.registry
    edited = known.with_tasks(renamed_tasks(known.tasks, rename), rename)
    if len(edited.classes) < 2:
        raise InputError(f"A model needs two classes, and this leaves {edited.classes}.")
    index = edited.index.settled(edited.index.keys[:0])
    edited = replace(edited, index=index, edits=[*known.edits, change])
    parts = [statistics_part(model, edited, rename)] if refit and model.statistics else []
    set_classes(model, edited, parts, rename=rename)


def _forget(model: Model, name: str) -> str:
    metadata = model.metadata
    if model.registry.after_edits(name) == name:
        raise InputError(f"The model remembers no edit of {name!r}.")
    model.metadata = replace(metadata, edits=[*metadata.edits, Edit(name, name)])
    return f"Photos that are labelled {name!r} will be learnt under that name."


def _require_combinable(known: ClassRegistry, old: str, new: str, later: Sequence[Edit]) -> None:
    if known.normalise_name(new) in (
        known.normalise_name(each.old) for each in later if each.old != each.new
    ):
        raise InputError(
            f"{old!r} would be combined with {new!r}, which is edited afterwards. If that is "
            f"meant, edit {new!r} first. To swap two names, go by way of a third."
        )
    known.require_recorded(f"Combining {old!r} and {new!r}", (old, new))
