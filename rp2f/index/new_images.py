"""Finding the images that are new to a model or relabelled, and what they make of its classes."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from rp2f.config.options import DataOptions
from rp2f.errors import InputError, counted, first_few
from rp2f.images.inputs import ImageItem
from rp2f.images.labelled_files import Files, LabelledFiles
from rp2f.index.classes import ClassRegistry, labels_among
from rp2f.index.digests import FILE, PIXELS, DigestSet
from rp2f.index.image_index import FEWEST_LEARNT, ImageIndex, Use, hash_fraction, positions
from rp2f.index.image_set import ImageSet
from rp2f.index.reader import ImageReader
from rp2f.index.tasks import TaskSplit

# Marks the images whose label is what a model answers, given each one's `task` cell.
GuessTest = Callable[[ImageSet, list[str]], Tensor]
_MOST_MOVED_SHARE, _FEWEST_MOVED = 0.25, 5  # an update that passes both needs `relabel`
_MOST_LISTED = 20


@dataclass(frozen=True)
class NewImages:
    """The photos that are new, or come with another label or use, and a ledger's row for each."""

    images: ImageSet
    rows: ImageIndex
    known: int = 0  # how many other training photos the listing held

    @property
    def classes(self) -> set[str]:
        """Those that get photos to learn from."""
        labels = self.rows.labels[self.rows.uses >= Use.HOLDOUT].unique().tolist()
        return {self.images.classes[label] for label in labels}

    def new_classes(self, model: ClassRegistry) -> list[str]:
        return sorted(self.classes - {*model.classes})

    def added_to(
        self, model: ClassRegistry, tasks: list[list[str]], relabel: bool
    ) -> ClassRegistry:
        """Return the registry after the update. `tasks` hold the new classes."""
        model.require_recorded("Learning more photos of a class", self.classes)
        grown = model.with_tasks([*model.tasks, *tasks]).including(self.rows, self.images.classes)
        if len(grown.classes) < 2:
            raise InputError(f"A model needs two classes, and this leaves {grown.classes}.")
        if model.tasks and not relabel:
            require_classes_kept(model, grown)
        return grown

    def scorable_images(self, index: ImageIndex, *, validation: bool) -> ImageSet:
        """Return the images that a model with this ledger may be scored on."""
        rows = positions(self.images.keys, index.keys)
        return self.images.take((rows >= 0) & index.scorable(validation)[rows])

    def take(self, chosen: Tensor) -> "NewImages":
        return replace(self, images=self.images.take(chosen), rows=self.rows.take(chosen))

    def with_use(self, use: Use, chosen: Tensor) -> "NewImages":
        """Give the chosen photos this use, unless they have a later one."""
        uses = torch.where(chosen, self.rows.uses.clamp(min=use), self.rows.uses)
        return replace(self, rows=replace(self.rows, uses=uses))


def read_update(
    labelled: LabelledFiles,
    known: ClassRegistry,
    reader: ImageReader,
    options: DataOptions,
    are_guesses: GuessTest | None = None,
    relabel: bool = False,
) -> tuple[NewImages, ClassRegistry]:
    """Read the images that are new or relabelled, and return them with the registry they lead to.

    Every way of learning a user's photos starts here.
    """
    split = TaskSplit.of_options(options)
    new = _find_new_images(labelled, known, reader, options, [*chain(*split.listed)], are_guesses)
    place = {name: number for number, name in reversed([*enumerate(labelled.order)])}
    classes = sorted(new.new_classes(known), key=lambda name: place.get(name, len(place)))
    return new, new.added_to(known, split.of(classes, known), relabel)


def _find_new_images(
    labelled: LabelledFiles,
    model: ClassRegistry,
    reader: ImageReader,
    options: DataOptions,
    only: Collection[str],
    are_guesses: GuessTest | None,
) -> NewImages:
    """A photo that the model knows under the same label is hashed, and not decoded.

    A correction is never held out. Nor is any row of a file that `predict` wrote.
    """
    files, predicted = by_class(labelled.train, model, reader, only), labelled.predicted
    holdout = 0 if labelled.test else options.holdout
    use_of = partial(_uses, holdout=holdout) if predicted is None else _no_new_use
    with reader.training():
        own, found = _news(files, model, reader, use_of)
    if empty := [repr(name) for name in files if name not in found and name not in model]:
        raise InputError(f"{labelled.name} has no training images of the class {first_few(empty)}.")
    if predicted is not None:
        own = _without_guesses(own, model, predicted, are_guesses, reader) if are_guesses else own
        return own.with_use(Use.TRAIN, torch.ones(len(own.rows), dtype=torch.bool))
    own = own.with_use(Use.TRAIN, are_corrections(own.images, model))
    if options.validation:
        return _with_validation(own, model.index, options.validation)
    if not labelled.test:
        return own
    so_far = model.with_tasks([*model.tasks, own.new_classes(model)])
    files = by_class(labelled.test(), so_far, reader, so_far.classes)
    taught = model.index.digests[model.index.uses > Use.TEST]
    reader.seen = DigestSet([taught, own.rows.digests])
    test, _ = _news(files, model, reader, _no_new_use)
    reader.seen = DigestSet()
    images = ImageSet.joined([own.images, test.images])
    rows = replace(ImageIndex.joined([own.rows, test.rows]), labels=images.labels)
    return NewImages(images, rows, own.known)


def by_class(
    files: Files, model: ClassRegistry, reader: ImageReader, only: Collection[str] = ()
) -> dict[str, list[ImageItem]]:
    """Under the names that their labels stand for, after the model's edits."""
    usual = sorted(files, key=lambda label: (-len(files[label]), label), reverse=True)
    spelling, wanted = {model.normalise_name(label): label for label in usual}, set(only)
    found, removed, others, respelt = dict[str, list[ImageItem]](), [], [], []
    for label, items in files.items():
        own = label if label in model else spelling[model.normalise_name(label)]
        if (name := _meaning(own, items, model, reader)) is None:
            removed.append(repr(label))
        elif wanted and name not in wanted:
            others.append(label)
        else:
            found.setdefault(name, []).extend(items)
            if label != name and model.spelt(label) == name:
                respelt.append(f"{label!r} for {name!r}")
    if respelt:
        reader.warn(f"Took {first_few(respelt)}, as the model spells it.")
    if removed:
        reader.warn(f"Left out the removed {first_few(removed)}, until `rp2f edit --forget NAME`.")
    if others:
        reader.warn(f"Left out {counted(len(others), 'other class')}: {first_few(others)}.")
    return found


def _meaning(
    label: str, items: Collection[ImageItem], model: ClassRegistry, reader: ImageReader
) -> str | None:
    """If another class has taken over an old name, the photos must show which one is meant."""
    itself, edited = model.spelt(label), model.after_edits(label)
    if (edited := edited and model.spelt(edited)) == itself or itself not in model:
        return edited
    rows = positions(reader.file_digests([*items]), model.index.digests[:, FILE])
    votes = Counter(model.classes[own] for own in model.index.labels[rows[rows >= 0]].tolist())
    if votes[itself] == votes[edited or ""]:
        was = f"is now {edited!r}" if edited else "was removed"
        raise InputError(
            f"{label!r} could mean the class of that name, or the earlier one that {was}. "
            f"For the former, first run `rp2f edit --forget {label!r}`."
        )
    return itself if votes[itself] > votes[edited or ""] else edited


def _uses(files: Tensor, holdout: float) -> Tensor:
    """Each file's own digest is its lot, so that none changes sides when others come or go."""
    return torch.where(hash_fraction(files) < holdout, Use.HOLDOUT, Use.TRAIN)


def _no_new_use(files: Tensor) -> Tensor:
    """The earliest of all uses, so that each known photo keeps the one that it has."""
    return torch.full_like(files, Use.TEST)


def _without_guesses(
    own: NewImages,
    model: ClassRegistry,
    predicted: Mapping[str, str],
    are_guesses: GuessTest,
    reader: ImageReader,
) -> NewImages:
    """Leave out the rows in which the model's own answer would overrule a stored label."""
    moved = are_relabelled(own.images, model)
    images = own.images.take(moved)
    guesses = moved.masked_scatter(moved, are_guesses(images, [predicted[n] for n in images.names]))
    if count := int(guesses.sum()):
        reader.warn(
            f"Kept the stored label of {counted(count, 'photo')} for which the file has the "
            f"model's own answer: {first_few(own.images.take(guesses).names)}. To give them "
            "that label, list them in a file without a `confidence` column."
        )
    return replace(own.take(~guesses), known=own.known + count)


def _news(
    files: Files, model: ClassRegistry, reader: ImageReader, use_of: Callable[[Tensor], Tensor]
) -> tuple[NewImages, set[str]]:
    """Also the classes that have any photo there."""
    index, classes = model.index, sorted(files)
    as_known = labels_among(model.classes, classes)

    def is_known(rows: Tensor, labels: Tensor) -> Tensor:
        own, known = index.take(rows[rows >= 0]), rows >= 0
        same = own.labels == as_known[labels[known]]
        return known.masked_scatter(known, same & (own.uses >= use_of(own.digests[:, FILE])))

    items = [*chain(*(files[name] for name in classes))]
    labels = torch.repeat_interleave(torch.tensor([len(files[name]) for name in classes]).long())
    rows = torch.full_like(labels, -1)
    if len(index):
        rows = positions(reader.file_digests(items), index.digests[:, FILE])
    skipped, fresh = is_known(rows, labels), {name: list[ImageItem]() for name in classes}
    for at in (~skipped).nonzero().flatten().tolist():
        fresh[classes[labels[at]]].append(items[at])
    images = reader.unseen(read := reader.read(fresh), copies=True)

    names = [*(str(items[i]) for i in skipped.nonzero().flatten().tolist()), *images.names]
    keys = torch.cat([index.keys[rows[skipped]], images.keys])
    disputed = _disputed(keys, torch.cat([labels[skipped], images.labels]), classes, names, reader)
    images = reader.each_once(images.take(~torch.isin(images.keys, disputed)))

    earlier = positions(images.keys, index.keys)
    own = ImageIndex.of(images.digests, images.labels, torch.zeros_like(images.labels))
    own.digests[earlier >= 0] = index.digests[earlier[earlier >= 0]]  # so its lot stays
    own.uses[earlier >= 0] = index.uses[earlier[earlier >= 0]]
    own = replace(own, uses=own.uses.maximum(use_of(own.digests[:, FILE]).to(own.uses)))
    known = is_known(earlier, images.labels)
    count = len(torch.cat([index.keys[rows[skipped]], images.keys[known]]).unique())
    found = {classes[label] for label in torch.cat([labels[skipped], read.labels]).unique()}
    return NewImages(images, own, count).take(~known), found


def _disputed(
    keys: Tensor, labels: Tensor, classes: list[str], names: list[str], reader: ImageReader
) -> Tensor:
    """The photos that come under more than one label."""
    disputed = keys[labels != labels[positions(keys, keys)]].unique()
    for key in disputed[:10]:
        rows = (keys == key).nonzero().flatten().tolist()
        places = first_few([f"{names[row]} as {classes[labels[row]]!r}" for row in rows])
        reader.warn(f"Left out a photo that has several labels: {places}.")
    if len(disputed) > 10:
        reader.warn(f"Left out {len(disputed):,} photos with several labels in all.")
    return disputed


def _with_validation(own: NewImages, index: ImageIndex, share: float) -> NewImages:
    """A second draw, among the photos that would be learnt. Every class keeps one of those."""
    rows = own.rows
    lot = torch.where(rows.uses == Use.TRAIN, hash_fraction(rows.digests[:, FILE], 1), -1)
    highest = lot.new_zeros(len(own.images.classes)).scatter_reduce(0, rows.labels, lot, "amax")
    held = (lot >= 0) & (lot < share) & (lot < highest[rows.labels])
    held &= ~torch.isin(rows.keys, index.keys[index.uses >= Use.HOLDOUT])
    return replace(own, rows=replace(rows, uses=rows.uses.masked_fill(held, Use.VALIDATION)))


def all_as_new(taught: ImageSet, validation: ImageSet) -> NewImages:
    """Take in images that are learnt whole. So that copies count too, each gets its own key."""
    images = ImageSet.joined([taught, validation])
    digests = images.digests
    keys = digests[:, PIXELS]
    while (copies := positions(keys, keys) != torch.arange(len(keys))).any():
        keys += copies
    assert images.source_digests is not None
    everything = images.source_digests.index_put((images.rows,), digests)
    uses = torch.where(torch.arange(len(images)) < len(taught), Use.TRAIN, Use.VALIDATION)
    return NewImages(
        replace(images, source_digests=everything), ImageIndex.of(digests, images.labels, uses)
    )


def are_relabelled(images: ImageSet, model: ClassRegistry) -> Tensor:
    """Mark the images that the model knows under another label."""
    was = model.index.labels_of(images.keys)
    return (was >= 0) & (was != labels_among(model.classes, images.classes)[images.labels])


def are_corrections(images: ImageSet, model: ClassRegistry) -> Tensor:
    """Mark the relabelled images, but for those of a class that moves whole and so is renamed."""
    moved, index = are_relabelled(images, model), model.index
    was = index.labels_of(images.keys)
    sizes = index.labels[index.uses > Use.TEST].bincount(minlength=len(model.classes))
    moves = Counter(zip(was[moved].tolist(), images.labels[moved].tolist(), strict=True))
    renamed = [old for (old, _), count in moves.items() if count >= sizes[old] > FEWEST_LEARNT]
    return moved & ~torch.isin(was, torch.tensor(renamed, dtype=torch.long))


def require_classes_kept(before: ClassRegistry, after: ClassRegistry) -> None:
    """Refuse an update that empties a class or moves much of one, and list what would move."""
    old, now = before.index, after.index.labels_of(before.index.keys)
    moved = now != labels_among(after.classes, before.classes)[old.labels]
    harmed = torch.tensor([name not in after for name in before.classes], dtype=torch.bool)
    for split in (old.uses > Use.TEST, old.uses == Use.TEST):
        lost, had = (old.labels[x].bincount(minlength=len(harmed)) for x in (split & moved, split))
        harmed |= (lost >= _FEWEST_MOVED) & (lost > _MOST_MOVED_SHARE * had)
    if not harmed.any():
        return
    lines, labels = [], harmed.nonzero().flatten().tolist()
    for label in labels[:_MOST_LISTED]:
        name, own = before.classes[label], old.labels == label
        takers = Counter(now[own & moved & (now >= 0)].tolist()).most_common()
        moves = first_few([f"{count:,} to {after.classes[taker]!r}" for taker, count in takers])
        fate = "" if name in after else ". The class would be gone"
        lines.append(f"  {name!r} has {int(own.sum()):,} photos, and would lose {moves}{fate}.")
    lines += [f"  And {len(labels) - _MOST_LISTED:,} more classes."] * (len(labels) > _MOST_LISTED)
    heading = "This update would give many photos that the model knows another label:"
    advice = "Check the labels. If that is meant, pass --relabel true (in Python, relabel=True)."
    raise InputError("\n".join([heading, *lines, advice]))
