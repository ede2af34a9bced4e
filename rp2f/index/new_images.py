"""Finding the images that are new to a model or relabelled, and adding them to its classes."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import torch
from torch import Tensor

from rp2f.config.options import DataOptions
from rp2f.console import Warn
from rp2f.errors import InputError, counted, first_few
from rp2f.images.inputs import Files, ImageItem
from rp2f.images.labelled_files import LabelledFiles
from rp2f.index.at_hand import KnownImages, Selection
from rp2f.index.classes import ClassRegistry, labels_among
from rp2f.index.digests import FILE, PIXELS, DigestSet
from rp2f.index.image_index import FEWEST_LEARNT, ImageIndex, Use, hash_fraction, positions
from rp2f.index.image_set import ImageSet
from rp2f.index.notes import MOST_NAMED
from rp2f.index.reader import ImageReader, file_digests
from rp2f.index.tasks import TaskSplit

# Marks the images whose label is the model's own prediction, given each one's `task` cell.
GuessTest = Callable[[ImageSet, list[str]], Tensor]
_MOST_MOVED_SHARE, _FEWEST_MOVED = 0.25, 5  # an update that passes both needs `relabel`
_MOST_LISTED = 20


@dataclass(frozen=True)
class NewImages:
    """The images that are new or have another label or use, and an index row for each."""

    images: ImageSet
    rows: ImageIndex
    known: int = 0  # the number of other training images in the input, which the model knows
    offered_again: KnownImages = field(default_factory=KnownImages.none)

    @property
    def classes(self) -> set[str]:
        """The classes that get images to learn from."""
        labels = self.rows.labels[self.rows.uses >= Use.HOLDOUT].unique().tolist()
        return {self.images.classes[label] for label in labels}

    def added_to(
        self, model: ClassRegistry, tasks: list[list[str]], relabel: bool
    ) -> ClassRegistry:
        """Return the registry after the update. `tasks` hold the new classes."""
        model.require_recorded("Learning more photos of a class", self.classes)
        grown = model.with_tasks([*model.tasks, *tasks]).including(self.rows, self.images.classes)
        if len(grown.classes) < 2:
            raise InputError(f"A model needs two classes, and this leaves {grown.classes}.")
        if model.tasks and not relabel:
            _require_classes_kept(model, grown)
        return grown

    def scorable_images(self, index: ImageIndex, *, validation: bool) -> ImageSet:
        """Return the images on which a model with this image index may be scored."""
        scorable = index.keys[index.scorable(validation)]
        return self.images.take(torch.isin(self.images.keys, scorable))

    def selection(self, before: ClassRegistry, after: ClassRegistry, tasks: int) -> Selection:
        """Select the images for a lesson on the classes of the first `tasks` tasks."""
        corrected = self.rows.keys[_are_corrections(self.images, before)]
        classes, again = sum(map(len, after.tasks[:tasks])), self.offered_again.all_keys
        return Selection.of(after.index, self.rows.keys, again, corrected, classes)

    def take(self, chosen: Tensor) -> "NewImages":
        return replace(self, images=self.images.take(chosen), rows=self.rows.take(chosen))

    def with_use(self, use: Use, chosen: Tensor) -> "NewImages":
        return replace(self, rows=replace(self.rows, uses=self.rows.uses.masked_fill(chosen, use)))


def read_update(
    labelled: LabelledFiles,
    model: ClassRegistry,
    reader: ImageReader,
    options: DataOptions,
    are_guesses: GuessTest | None = None,
    relabel: bool = False,
) -> tuple[NewImages, ClassRegistry]:
    """Read the images that are new or relabelled, and return them with the updated registry.

    Every way of learning a user's images starts here. A corrected image is never held out, and
    neither is any row of a file that `predict` wrote.
    """
    split, predicted = TaskSplit(options), labelled.predicted
    files = by_class(labelled.train, model, reader, [*chain(*split.listed)])
    holdout = 0 if labelled.test else options.holdout
    with reader.detecting_bit_depth():
        new, found = _read_new(files, model, reader, holdout if predicted is None else None)
    if empty := [repr(name) for name in files if name not in found and name not in model]:
        raise InputError(f"{labelled.name} has no training images of the class {first_few(empty)}.")
    if predicted is not None:
        if are_guesses:
            new = _without_guesses(new, model, predicted, are_guesses, reader.warn)
        new = new.with_use(Use.TRAIN, new.rows.uses < Use.TRAIN)
    else:
        corrected = _are_corrections(new.images, model)
        new = new.with_use(Use.TRAIN, corrected & (new.rows.uses < Use.TRAIN))
        if options.validation:
            new = _with_validation(new, model.index, options.validation)
        elif labelled.test:
            new = _with_test_images(new, labelled.test(), model, reader)
    rank = {name: number for number, name in reversed([*enumerate(labelled.order)])}
    classes = sorted(new.classes - {*model.classes}, key=lambda n: (rank.get(n, len(rank)), n))
    return new, new.added_to(model, split.of(classes, model), relabel)


def by_class(
    files: Files, model: ClassRegistry, reader: ImageReader, only: Collection[str] = ()
) -> dict[str, list[ImageItem]]:
    """Group files by the class that each label means, after the model's edits and spellings."""
    rarest_first = sorted(files, key=lambda label: (-len(files[label]), label), reverse=True)
    commonest, wanted = {model.normalise_name(label): label for label in rarest_first}, set(only)
    found, removed, others, respelt = dict[str, list[ImageItem]](), [], [], []
    for label, items in files.items():
        spelling = label if label in model else commonest[model.normalise_name(label)]
        if (name := _class_meant(spelling, items, model)) is None:
            removed.append(repr(label))
        elif wanted and name not in wanted:
            others.append(label)
        else:
            found.setdefault(name, []).extend(items)
            if label != name and model.own_spelling(label) == name:
                respelt.append(f"{label!r} for {name!r}")
    if respelt:
        reader.warn(f"Took {first_few(respelt)}, as the model spells it.")
    if removed:
        reader.warn(f"Left out the removed {first_few(removed)}, until `rp2f edit --forget NAME`.")
    if others:
        reader.warn(f"Left out {counted(len(others), 'other class')}: {first_few(others)}.")
    return found


def _class_meant(label: str, items: Sequence[ImageItem], model: ClassRegistry) -> str | None:
    """Follow the model's edits. If a class has taken over an old name, known images decide."""
    itself, edited = model.own_spelling(label), model.after_edits(label)
    if (edited := edited and model.own_spelling(edited)) == itself or itself not in model:
        return edited
    rows = positions(file_digests(items), model.index.digests[:, FILE])
    votes = Counter(model.classes[known] for known in model.index.labels[rows[rows >= 0]].tolist())
    if votes[itself] == votes[edited or ""]:
        was = f"is now {edited!r}" if edited else "was removed"
        raise InputError(
            f"{label!r} could mean the class of that name, or the earlier one that {was}. "
            f"For the former, first run `rp2f edit --forget {label!r}`."
        )
    return itself if votes[itself] > votes[edited or ""] else edited


def _read_new(
    files: Files, model: ClassRegistry, reader: ImageReader, holdout: float | None
) -> tuple[NewImages, set[str]]:
    """Return the new and changed images, and the classes that have any readable image at all.

    The file's digest decides whether an image is held out, so other images do not affect that.
    With a `holdout` of None, new images get the lowest use, and known ones keep theirs.
    """
    index, classes = model.index, sorted(files)
    model_labels = labels_among(model.classes, classes)

    def use_of(digests: Tensor) -> Tensor:
        if holdout is None:
            return torch.full((len(digests),), Use.TEST)
        return torch.where(hash_fraction(digests[:, FILE]) < holdout, Use.HOLDOUT, Use.TRAIN)

    def unchanged(rows: Tensor, labels: Tensor) -> Tensor:
        """Mark the images that the index has at `rows` with this label, and with no lower use."""
        stored, known = index.take(rows[rows >= 0]), rows >= 0
        same = stored.labels == model_labels[labels[known]]
        if model.learns_held_out:  # a held-out image may be missing from the statistics
            same &= stored.learnt | (stored.uses != Use.HOLDOUT)
        return known.masked_scatter(known, same & (stored.uses >= use_of(stored.digests)))

    # A file that the model knows under the same label is only hashed, and not decoded.
    items = [*chain(*(files[name] for name in classes))]
    labels = torch.repeat_interleave(torch.tensor([len(files[name]) for name in classes]).long())
    rows = torch.full_like(labels, -1)
    if len(index):
        rows = positions(file_digests(items), index.digests[:, FILE])
    skipped, to_read = unchanged(rows, labels), {name: list[ImageItem]() for name in classes}
    for at in (~skipped).nonzero().flatten().tolist():
        to_read[classes[labels[at]]].append(items[at])
    images = reader.unseen(read := reader.read(to_read), keep_duplicates=True)
    found = {classes[label] for label in torch.cat([labels[skipped], read.labels]).unique()}

    names = [*(str(items[i]) for i in skipped.nonzero().flatten().tolist()), *images.names]
    keys = torch.cat([index.keys[rows[skipped]], images.keys])
    labels = torch.cat([labels[skipped], images.labels])
    disputed = _with_several_labels(keys, labels, classes, names, reader.warn)
    images = reader.without_duplicates(images.take(~torch.isin(images.keys, disputed)))

    # Known pixels in another file keep their stored digest, and so their hash fraction.
    stored = positions(images.keys, index.keys)
    digests, uses = images.digests, torch.zeros_like(images.labels)
    digests[stored >= 0] = index.digests[stored[stored >= 0]]
    uses[stored >= 0] = index.uses[stored[stored >= 0]].long()
    new_rows = ImageIndex.of(digests, images.labels, uses.maximum(use_of(digests)))
    known = unchanged(stored, images.labels)
    count = len(torch.cat([index.keys[rows[skipped]], images.keys[known]]).unique())
    agreed = (skipped & ~torch.isin(rows, positions(disputed, index.keys))).nonzero().flatten()
    again = KnownImages(
        [items[i] for i in agreed.tolist()], index.keys[rows[agreed]], images.take(known)
    )
    return NewImages(images, new_rows, count, again).take(~known), found


def _with_several_labels(
    keys: Tensor, labels: Tensor, classes: list[str], names: list[str], warn: Warn
) -> Tensor:
    """Return the keys of the images that come under more than one label, and warn of them."""
    disputed = keys[labels != labels[positions(keys, keys)]].unique()
    for key in disputed[:MOST_NAMED]:
        rows = (keys == key).nonzero().flatten().tolist()
        places = first_few([f"{names[row]} as {classes[labels[row]]!r}" for row in rows])
        warn(f"Left out a photo that has several labels: {places}.")
    if len(disputed) > MOST_NAMED:
        warn(f"Left out {len(disputed):,} photos with several labels in all.")
    return disputed


def _without_guesses(
    new: NewImages, model: ClassRegistry, cells: Mapping[str, str], test: GuessTest, warn: Warn
) -> NewImages:
    """Leave out the rows in which the model's own prediction would overrule a stored label."""
    moved = are_relabelled(new.images, model)
    images = new.images.take(moved)
    guesses = moved.masked_scatter(moved, test(images, [cells[name] for name in images.names]))
    if count := int(guesses.sum()):
        warn(
            f"Kept the stored label of {counted(count, 'photo')} for which the file has the "
            f"model's own answer: {first_few(new.images.take(guesses).names)}. To give them "
            "that label, list them in a file without a `confidence` column."
        )
    return replace(new.take(~guesses), known=new.known + count)


def _with_validation(new: NewImages, index: ImageIndex, share: float) -> NewImages:
    """Take a share of the new training images for validation. Every class keeps at least one."""
    rows = new.rows
    draw = torch.where(rows.uses == Use.TRAIN, hash_fraction(rows.digests[:, FILE], 1), -1)
    highest = draw.new_zeros(len(new.images.classes)).scatter_reduce(0, rows.labels, draw, "amax")
    held = (draw >= 0) & (draw < share) & (draw < highest[rows.labels])
    held &= ~torch.isin(rows.keys, index.keys[index.uses >= Use.HOLDOUT])
    return new.with_use(Use.VALIDATION, held)


def _with_test_images(
    new: NewImages, files: Files, model: ClassRegistry, reader: ImageReader
) -> NewImages:
    """Add the images of a test split, except those that were ever given for training."""
    grown = model.with_tasks([*model.tasks, sorted(new.classes - {*model.classes})])
    files = by_class(files, grown, reader, grown.classes)
    reader.seen = DigestSet([model.index.digests[model.index.uses > Use.TEST], new.rows.digests])
    test, _ = _read_new(files, model, reader, holdout=None)
    reader.seen = DigestSet()
    images = ImageSet.joined([new.images, test.images])
    rows = replace(ImageIndex.joined([new.rows, test.rows]), labels=images.labels)
    return replace(new, images=images, rows=rows)


def all_as_new(train: ImageSet, validation: ImageSet) -> NewImages:
    """Treat every image of a fixed split as new. A duplicate gets its own key, so it counts too."""
    images = ImageSet.joined([train, validation])
    digests = images.digests
    keys = digests[:, PIXELS]  # a view, so that the loop changes `digests`
    while (duplicates := positions(keys, keys) != torch.arange(len(keys))).any():
        keys += duplicates
    assert images.source_digests is not None
    changed = images.source_digests.index_put((images.rows,), digests)
    images = replace(images, source_digests=changed)
    uses = torch.where(torch.arange(len(images)) < len(train), Use.TRAIN, Use.VALIDATION)
    return NewImages(images, ImageIndex.of(digests, images.labels, uses))


def are_relabelled(images: ImageSet, model: ClassRegistry) -> Tensor:
    """Mark the images that the model knows under another label."""
    was = model.index.labels_of(images.keys)
    return (was >= 0) & (was != labels_among(model.classes, images.classes)[images.labels])


def _are_corrections(images: ImageSet, model: ClassRegistry) -> Tensor:
    """Mark the relabelled images, except where a whole class moves, which only renames it."""
    moved, index = are_relabelled(images, model), model.index
    was = index.labels_of(images.keys)
    sizes = index.labels[index.uses > Use.TEST].bincount(minlength=len(model.classes))
    moves = Counter(zip(was[moved].tolist(), images.labels[moved].tolist(), strict=True))
    renamed = [old for (old, _), count in moves.items() if count >= sizes[old] > FEWEST_LEARNT]
    return moved & ~torch.isin(was, torch.tensor(renamed, dtype=torch.long))


def _require_classes_kept(before: ClassRegistry, after: ClassRegistry) -> None:
    """Refuse an update that empties a class or moves much of one, and list what would move."""
    old, now = before.index, after.index.labels_of(before.index.keys)
    moved = now != labels_among(after.classes, before.classes)[old.labels]
    harmed = torch.tensor([name not in after for name in before.classes], dtype=torch.bool)
    for split in (old.uses > Use.TEST, old.uses == Use.TEST):
        lost, had = (old.labels[x].bincount(minlength=len(harmed)) for x in (split & moved, split))
        harmed |= (lost >= _FEWEST_MOVED) & (lost > _MOST_MOVED_SHARE * had)
    if not (labels := harmed.nonzero().flatten().tolist()):
        return
    lines = ["This update would give many photos that the model knows another label:"]
    for label in labels[:_MOST_LISTED]:
        name, members = before.classes[label], old.labels == label
        targets = Counter(now[members & moved & (now >= 0)].tolist()).most_common()
        moves = first_few([f"{count:,} to {after.classes[target]!r}" for target, count in targets])
        fate = "" if name in after else ". The class would be gone"
        lines.append(f"  {name!r} has {int(members.sum()):,} photos, and would lose {moves}{fate}.")
    if len(labels) > _MOST_LISTED:
        lines.append(f"  And {len(labels) - _MOST_LISTED:,} more classes.")
    advice = "Check the labels. If that is meant, pass --relabel true (in Python, relabel=True)."
    raise InputError("\n".join([*lines, advice]))
