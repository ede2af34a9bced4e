"""Photos that an update gives another label than the model has."""

from collections import Counter

import torch
from torch import Tensor

from rp2f.data.catalogue import Catalogue, labels_among
from rp2f.data.images import ImageSet
from rp2f.data.ledger import ENOUGH, Use
from rp2f.errors import InputError, some

_MOST_MOVED_SHARE, _FEWEST_MOVED = 0.25, 5  # an update that passes both needs `relabel`
_MOST_LISTED = 20


def are_relabelled(images: ImageSet, model: Catalogue) -> Tensor:
    """Mark the images that the model knows under another label."""
    was = model.ledger.labels_of(images.keys)
    return (was >= 0) & (was != labels_among(model.classes, images.classes)[images.labels])


def are_corrections(images: ImageSet, model: Catalogue) -> Tensor:
    """Mark the relabelled images, but for those of a class that moves whole and so is renamed."""
    moved, ledger = are_relabelled(images, model), model.ledger
    was = ledger.labels_of(images.keys)
    sizes = ledger.labels[ledger.uses > Use.TEST].bincount(minlength=len(model.classes))
    moves = Counter(zip(was[moved].tolist(), images.labels[moved].tolist(), strict=True))
    renamed = [old for (old, _), count in moves.items() if count >= sizes[old] > ENOUGH]
    return moved & ~torch.isin(was, torch.tensor(renamed, dtype=torch.long))


def require_classes_kept(before: Catalogue, after: Catalogue) -> None:
    """Refuse an update that empties a class or moves much of one, and list what would move."""
    old, now = before.ledger, after.ledger.labels_of(before.ledger.keys)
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
        moves = some([f"{count:,} to {after.classes[taker]!r}" for taker, count in takers])
        fate = "" if name in after else ". The class would be gone"
        lines.append(f"  {name!r} has {int(own.sum()):,} photos, and would lose {moves}{fate}.")
    lines += [f"  And {len(labels) - _MOST_LISTED:,} more classes."] * (len(labels) > _MOST_LISTED)
    heading = "This update would give many photos that the model knows another label:"
    advice = "Check the labels. If that is meant, pass --relabel true (in Python, relabel=True)."
    raise InputError("\n".join([heading, *lines, advice]))
