"""What a listing holds that is news to a model."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from rp2f.data.catalogue import Catalogue, labels_among
from rp2f.data.corrections import are_corrections, are_relabelled
from rp2f.data.digests import FILE, Seen
from rp2f.data.given import Item
from rp2f.data.images import ImageSet
from rp2f.data.ledger import Ledger, Use, lots, positions
from rp2f.data.photos import Files, Listing
from rp2f.data.reader import Reader
from rp2f.errors import InputError, counted, some
from rp2f.options.data import DataOptions

# Marks the images whose label is what a model answers, given each one's `task` cell.
GuessTest = Callable[[ImageSet, list[str]], Tensor]


@dataclass(frozen=True)
class Intake:
    """The photos that are new, or come with another label or use, and a ledger's row for each."""

    images: ImageSet
    rows: Ledger
    known: int = 0  # how many other training photos the listing held

    @property
    def classes(self) -> set[str]:
        """Those that get photos to learn from."""
        labels = self.rows.labels[self.rows.uses >= Use.SPARE].unique().tolist()
        return {self.images.classes[label] for label in labels}

    def new_classes(self, model: Catalogue) -> list[str]:
        return sorted(self.classes - {*model.classes})

    def added_to(self, model: Catalogue, tasks: list[list[str]]) -> Catalogue:
        """`tasks` hold the new classes."""
        if unrecorded := [repr(name) for name in sorted(self.classes & model.unrecorded)]:
            raise InputError(
                f"rp2f 0.1 did not record the photos of {some(unrecorded)}, so new ones cannot be "
                "told from those that it learnt. Leave such classes out, or fit the model again."
            )
        grown = model.with_tasks([*model.tasks, *tasks]).including(self.rows, self.images.classes)
        if len(grown.classes) < 2:
            raise InputError(f"A model needs two classes, and this leaves {grown.classes}.")
        return grown

    def scorable_images(self, ledger: Ledger, *, validation: bool) -> ImageSet:
        """Return the images that a model with this ledger may be scored on."""
        rows = positions(self.images.keys, ledger.keys)
        return self.images.take((rows >= 0) & ledger.scorable(validation)[rows])

    def take(self, chosen: Tensor) -> "Intake":
        return replace(self, images=self.images.take(chosen), rows=self.rows.take(chosen))

    def with_use(self, use: Use, chosen: Tensor) -> "Intake":
        """Give the chosen photos this use, unless they have a later one."""
        uses = torch.where(chosen, self.rows.uses.clamp(min=use), self.rows.uses)
        return replace(self, rows=replace(self.rows, uses=uses))


def take_in(
    listing: Listing,
    model: Catalogue,
    reader: Reader,
    options: DataOptions,
    only: Collection[str] = (),
    are_guesses: GuessTest | None = None,
) -> Intake:
    """A photo that the model knows under the same label is hashed, and not decoded.

    A correction is never held out. Nor is any row of a file that `predict` wrote.
    """
    files, predicted = by_class(listing.train, model, reader, only), listing.predicted
    holdout = 0 if listing.test else options.holdout
    use_of = partial(_uses, holdout=holdout) if predicted is None else _no_new_use
    with reader.training():
        own, found = _news(files, model, reader, use_of)
    if empty := [repr(name) for name in files if name not in found and name not in model]:
        raise InputError(f"{listing.name} has no training images of the class {some(empty)}.")
    if predicted is not None:
        own = _without_guesses(own, model, predicted, are_guesses, reader) if are_guesses else own
        return own.with_use(Use.TAUGHT, torch.ones(len(own.rows), dtype=torch.bool))
    own = own.with_use(Use.TAUGHT, are_corrections(own.images, model))
    if options.validation:
        return _with_validation(own, model.ledger, options.validation)
    if not listing.test:
        return own
    so_far = model.with_tasks([*model.tasks, own.new_classes(model)])
    files = by_class(listing.test(), so_far, reader, so_far.classes)
    taught = model.ledger.digests[model.ledger.uses > Use.TEST]
    reader.seen = Seen([taught, own.rows.digests])
    test, _ = _news(files, model, reader, _no_new_use)
    reader.seen = Seen()
    images = ImageSet.joined([own.images, test.images])
    rows = replace(Ledger.joined([own.rows, test.rows]), labels=images.labels)
    return Intake(images, rows, own.known)


def by_class(
    files: Files, model: Catalogue, reader: Reader, only: Collection[str] = ()
) -> dict[str, list[Item]]:
    """Under the names that their labels stand for, after the model's edits."""
    usual = sorted(files, key=lambda label: (-len(files[label]), label), reverse=True)
    spelling, wanted = {model.reading(label): label for label in usual}, set(only)
    found, removed, others, respelt = dict[str, list[Item]](), [], [], []
    for label, items in files.items():
        own = label if label in model else spelling[model.reading(label)]
        if (name := _meaning(own, items, model, reader)) is None:
            removed.append(repr(label))
        elif wanted and name not in wanted:
            others.append(label)
        else:
            found.setdefault(name, []).extend(items)
            if label != name and model.spelt(label) == name:
                respelt.append(f"{label!r} for {name!r}")
    if respelt:
        reader.warn(f"Took {some(respelt)}, as the model spells it.")
    if removed:
        reader.warn(f"Left out the removed {some(removed)}, until `rp2f edit --forget NAME`.")
    if others:
        reader.warn(f"Left out {counted(len(others), 'other class')}: {some(others)}.")
    return found


def _meaning(label: str, items: Collection[Item], model: Catalogue, reader: Reader) -> str | None:
    """If another class has taken over an old name, the photos must show which one is meant."""
    itself, edited = model.spelt(label), model.after_edits(label)
    if (edited := edited and model.spelt(edited)) == itself or itself not in model:
        return edited
    rows = positions(reader.file_digests([*items]), model.ledger.digests[:, FILE])
    votes = Counter(model.classes[own] for own in model.ledger.labels[rows[rows >= 0]].tolist())
    if votes[itself] == votes[edited or ""]:
        was = f"is now {edited!r}" if edited else "was removed"
        raise InputError(
            f"{label!r} could mean the class of that name, or the earlier one that {was}. "
            f"For the former, first run `rp2f edit --forget {label!r}`."
        )
    return itself if votes[itself] > votes[edited or ""] else edited


def _uses(files: Tensor, holdout: float) -> Tensor:
    """Each file's own digest is its lot, so that none changes sides when others come or go."""
    return torch.where(lots(files) < holdout, Use.SPARE, Use.TAUGHT)


def _no_new_use(files: Tensor) -> Tensor:
    """The earliest of all uses, so that each known photo keeps the one that it has."""
    return torch.full_like(files, Use.TEST)


def _without_guesses(
    own: Intake,
    model: Catalogue,
    predicted: Mapping[str, str],
    are_guesses: GuessTest,
    reader: Reader,
) -> Intake:
    """Leave out the rows in which the model's own answer would overrule a stored label."""
    moved = are_relabelled(own.images, model)
    images = own.images.take(moved)
    guesses = moved.masked_scatter(moved, are_guesses(images, [predicted[n] for n in images.names]))
    if count := int(guesses.sum()):
        reader.warn(
            f"Kept the stored label of {counted(count, 'photo')} for which the file has the "
            f"model's own answer: {some(own.images.take(guesses).names)}. To give them that label, "
            "list them in a file without a `confidence` column."
        )
    return replace(own.take(~guesses), known=own.known + count)


def _news(
    files: Files, model: Catalogue, reader: Reader, use_of: Callable[[Tensor], Tensor]
) -> tuple[Intake, set[str]]:
    """Also the classes that have any photo there."""
    ledger, classes = model.ledger, sorted(files)
    as_known = labels_among(model.classes, classes)

    def is_known(rows: Tensor, labels: Tensor) -> Tensor:
        own, known = ledger.take(rows[rows >= 0]), rows >= 0
        same = own.labels == as_known[labels[known]]
        return known.masked_scatter(known, same & (own.uses >= use_of(own.digests[:, FILE])))

    items = [*chain(*(files[name] for name in classes))]
    labels = torch.repeat_interleave(torch.tensor([len(files[name]) for name in classes]).long())
    rows = torch.full_like(labels, -1)
    if len(ledger):
        rows = positions(reader.file_digests(items), ledger.digests[:, FILE])
    skipped, fresh = is_known(rows, labels), {name: list[Item]() for name in classes}
    for index in (~skipped).nonzero().flatten().tolist():
        fresh[classes[labels[index]]].append(items[index])
    images = reader.unseen(read := reader.read(fresh), copies=True)

    names = [*(str(items[i]) for i in skipped.nonzero().flatten().tolist()), *images.names]
    keys = torch.cat([ledger.keys[rows[skipped]], images.keys])
    disputed = _disputed(keys, torch.cat([labels[skipped], images.labels]), classes, names, reader)
    images = reader.each_once(images.take(~torch.isin(images.keys, disputed)))

    earlier = positions(images.keys, ledger.keys)
    own = Ledger.of(images.digests, images.labels, torch.zeros_like(images.labels))
    own.digests[earlier >= 0] = ledger.digests[earlier[earlier >= 0]]  # so its lot stays
    own.uses[earlier >= 0] = ledger.uses[earlier[earlier >= 0]]
    own = replace(own, uses=own.uses.maximum(use_of(own.digests[:, FILE]).to(own.uses)))
    known = is_known(earlier, images.labels)
    count = len(torch.cat([ledger.keys[rows[skipped]], images.keys[known]]).unique())
    found = {classes[label] for label in torch.cat([labels[skipped], read.labels]).unique()}
    return Intake(images, own, count).take(~known), found


def _disputed(
    keys: Tensor, labels: Tensor, classes: list[str], names: list[str], reader: Reader
) -> Tensor:
    """The photos that come under more than one label."""
    disputed = keys[labels != labels[positions(keys, keys)]].unique()
    for key in disputed[:10]:
        rows = (keys == key).nonzero().flatten().tolist()
        places = some([f"{names[row]} as {classes[labels[row]]!r}" for row in rows])
        reader.warn(f"Left out a photo that has several labels: {places}.")
    if len(disputed) > 10:
        reader.warn(f"Left out {len(disputed):,} photos with several labels in all.")
    return disputed


def _with_validation(own: Intake, ledger: Ledger, share: float) -> Intake:
    """A second draw, among the photos that would be learnt. Every class keeps one of those."""
    rows = own.rows
    lot = torch.where(rows.uses == Use.TAUGHT, lots(rows.digests[:, FILE], 1), -1)
    highest = lot.new_zeros(len(own.images.classes)).scatter_reduce(0, rows.labels, lot, "amax")
    held = (lot >= 0) & (lot < share) & (lot < highest[rows.labels])
    held &= ~torch.isin(rows.keys, ledger.keys[ledger.uses >= Use.SPARE])
    return replace(own, rows=replace(rows, uses=rows.uses.masked_fill(held, Use.VALIDATION)))
