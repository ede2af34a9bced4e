"""Changing what a model knows, without training: more photos, corrections and edits."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from rp2f.data.catalogue import MAX_EDITS, Catalogue, Edit, Renaming, labels_among, regrouped
from rp2f.data.images import ImageSet
from rp2f.data.names import usable_name
from rp2f.errors import InputError, require_range, some
from rp2f.model.model import Model
from rp2f.options.readout import ORACLE
from rp2f.readouts.class_statistics import Part, following


def absorb(model: Model, catalogue: Catalogue, photos: ImageSet) -> None:
    """Bring the model to a later catalogue. `photos` are those that it has changed."""
    before = model.catalogue
    changed = catalogue.tasks != before.tasks or not catalogue.ledger.learns_as(before.ledger)
    if changed:
        model.require_statistics("Learning a single class, or photos of a known one,")
        model.fitted.heads.write({})  # which only the tasks' old images could solve again
    adopt(model, catalogue, [part_of(model, catalogue)] if model.statistics else [], photos)


def edit(model: Model, edits: Sequence[Edit]) -> list[str]:
    """Apply them in order, and say what each did."""
    report, total = [], len(model.description.edits) + len(edits)
    require_range("The number of edits", total, at_most=MAX_EDITS)
    for index, (typed, new) in enumerate(edits):
        known = model.catalogue
        old = known.spelt(typed)
        if typed == new:
            report.append(_forget(model, old))
            continue
        if old not in known:
            close = get_close_matches(old, known.classes, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {some(known.classes)}."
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


def part_of(model: Model, catalogue: Catalogue, rename: Renaming = str, sign: int = 1) -> Part:
    assert model.statistics
    labels = labels_among(catalogue.classes, map(rename, model.classes))
    return Part(model.statistics, model.ledger, labels, sign)


def adopt(
    model: Model,
    catalogue: Catalogue,
    parts: Sequence[Part],
    photos: ImageSet | None = None,
    rename: Renaming = str,
) -> None:
    """Give the model these classes, and the statistics that the `parts`, if any, make of them."""
    if parts:
        supply = model.supply(ImageSet.empty([]) if photos is None else photos)
        statistics = following(catalogue.ledger, len(catalogue.classes), parts, supply)
        model.fitted.drift.end()  # an unfinished stream's copy of the statistics
        model.fitted.gaussians.fit(statistics, catalogue.ledger, model.device, model.in_series)

    def now(name: str | None) -> str | None:
        return new if name and (new := rename(name)) and new in catalogue else None

    about, model.ledger = model.description, catalogue.ledger
    model.description = replace(
        about,
        tasks=catalogue.tasks,
        learnt=len(catalogue.tasks),
        lessons=[[*map(now, lesson)] for lesson in about.lessons],
        edits=catalogue.edits,
        sources=[
            s._replace(unrecorded=[*filter(None, map(now, s.unrecorded))]) for s in about.sources
        ],
    )


def require_changeable(model: Model, name: object) -> None:
    if ORACLE in (about := model.description).readouts:
        raise InputError(
            f"{name} has the oracle read-out, which needs all training images for every change. "
            "Fit it without that, and use `rp2f rescore` for the oracle."
        )
    if about.mid_task:
        raise InputError(
            f"{name} was saved in the middle of task {about.learnt + 1}. "
            "Finish that task first, with the command that began it."
        )


def _apply(model: Model, change: Edit, *, refit: bool) -> None:
    def rename(name: str) -> str | None:
        return change.new if name == change.old else name

    known = model.catalogue
    edited = known.with_tasks(regrouped(known.tasks, rename), rename)
    if len(edited.classes) < 2:
        raise InputError(f"A model needs two classes, and this leaves {edited.classes}.")
    ledger = edited.ledger.settled(edited.ledger.keys[:0])
    edited = replace(edited, ledger=ledger, edits=[*known.edits, change])
    parts = [part_of(model, edited, rename)] if refit and model.statistics else []
    adopt(model, edited, parts, rename=rename)


def _forget(model: Model, name: str) -> str:
    about = model.description
    if model.catalogue.after_edits(name) == name:
        raise InputError(f"The model remembers no edit of {name!r}.")
    model.description = replace(about, edits=[*about.edits, Edit(name, name)])
    return f"Photos that are labelled {name!r} will be learnt under that name."


def _require_combinable(known: Catalogue, old: str, new: str, later: Sequence[Edit]) -> None:
    if known.reading(new) in (known.reading(each.old) for each in later if each.old != each.new):
        raise InputError(
            f"{old!r} would be combined with {new!r}, which is edited afterwards. If that is "
            f"meant, edit {new!r} first. To swap two names, go by way of a third."
        )
    if known.unrecorded & {old, new}:
        raise InputError(
            f"Combining {old!r} and {new!r} needs their numbers of photos, which rp2f 0.1 did not "
            "record. Fit the model again."
        )
