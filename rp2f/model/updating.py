"""Changing what a model knows, without training: more images, corrections and edits."""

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


def add_images(model: Model, registry: ClassRegistry, images: ImageSet) -> None:
    """Update the model to a newer class registry. `images` are the new and relabelled ones."""
    before = model.registry
    if registry.tasks != before.tasks or not registry.index.has_learnt_same(before.index):
        model.require_statistics("Learning a single class, or photos of a known one,")
        model.fitted.heads.write({})  # solving them again would take the tasks' old images
    parts = [statistics_part(model, registry)] if model.statistics else []
    set_classes(model, registry, parts, images)


def edit(model: Model, edits: Sequence[Edit]) -> list[str]:
    """Apply the edits in order, and return a sentence about each."""
    require_range("The number of edits", len(model.metadata.edits) + len(edits), at_most=MAX_EDITS)
    return [_edit_class(model, *each, later=edits[i + 1 :]) for i, each in enumerate(edits)]


def statistics_part(
    model: Model, registry: ClassRegistry, rename: Renaming = str, sign: int = 1
) -> StatisticsPart:
    """Return the model's statistics, with the labels of its renamed classes in `registry`."""
    assert model.statistics
    labels = labels_among(registry.classes, map(rename, model.classes))
    return StatisticsPart(model.statistics, model.index, labels, sign)


def set_classes(
    model: Model,
    registry: ClassRegistry,
    parts: Sequence[StatisticsPart],
    images: ImageSet | None = None,
    rename: Renaming = str,
) -> None:
    """Give the model these classes and, if there are `parts`, their summed statistics."""
    if parts:
        lookup = model.lookup(ImageSet.empty([]) if images is None else images)
        statistics = update_statistics(registry.index, len(registry.classes), parts, lookup)
        model.fitted.drift.end()  # an unfinished stream's copy of the statistics is now outdated
        model.fitted.gaussians.fit(statistics, registry.index, model.device, model.in_series)

    def new_name(name: str | None) -> str | None:
        return new if name and (new := rename(name)) and new in registry else None

    model.index = registry.index
    model.metadata = replace(
        model.metadata,
        tasks=registry.tasks,
        learnt=len(registry.tasks),
        lessons=[[*map(new_name, lesson)] for lesson in model.metadata.lessons],
        edits=registry.edits,
        sources=[
            replace(source, unrecorded=[*filter(None, map(new_name, source.unrecorded))])
            for source in model.metadata.sources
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
            f"{name} was saved in the middle of {metadata.place}. "
            "Finish that first, with the command that began it."
        )


def _edit_class(model: Model, typed: str, new: str | None, later: Sequence[Edit]) -> str:
    """Apply one edit, whose names may differ in spelling from the model's."""
    known = model.registry
    old = known.own_spelling(typed)
    if typed == new:  # forget the edits of this name
        if known.after_edits(old) == old:
            raise InputError(f"The model remembers no edit of {old!r}.")
        model.metadata = replace(model.metadata, edits=[*known.edits, Edit(old, old)])
        return f"Photos that are labelled {old!r} will be learnt under that name."
    if old not in known:
        close = get_close_matches(old, known.classes, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {first_few(known.classes)}."
        raise InputError(f"The model has no class {typed!r}. {hint}")
    if new is None:
        _apply(model, Edit(old, None), refit=True)
        return f"Removed {old!r}."
    new = usable_name(new)
    if (other := known.own_spelling(new)) != old and other in known:
        edited_later = {known.normalise_name(each.old) for each in later if each.old != each.new}
        if known.normalise_name(other) in edited_later:
            raise InputError(
                f"{old!r} would be combined with {other!r}, which is edited afterwards. If that is "
                f"meant, edit {other!r} first. To swap two names, go by way of a third."
            )
        known.require_recorded(f"Combining {old!r} and {other!r}", (old, other))
        _apply(model, Edit(old, other), refit=True)
        return f"Combined {old!r} with {other!r}."
    if new != old:
        _apply(model, Edit(old, new), refit=False)
    return f"Renamed {old!r} to {new!r}."


def _apply(model: Model, change: Edit, *, refit: bool) -> None:
    def rename(name: str) -> str | None:
        return change.new if name == change.old else name

    known = model.registry
    edited = known.with_tasks(renamed_tasks(known.tasks, rename), rename)
    if len(edited.classes) < 2:
        raise InputError(f"A model needs two classes, and this leaves {edited.classes}.")
    index = edited.index
    index = index.with_decisions(index.keys[:0], known.learns_held_out) if refit else index
    edited = replace(edited, index=index, edits=[*known.edits, change])
    parts = [statistics_part(model, edited, rename)] if refit and model.statistics else []
    set_classes(model, edited, parts, rename=rename)
