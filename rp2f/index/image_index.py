"""Which photos a model knows, by content, and what it does with each.

All that is decided here follows from the set of photos, never from the order in which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from rp2f.index.digests import FILE, PIXELS

FEWEST_LEARNT = 5  # a class holds no photo out before it has learnt this many
SAMPLE_SIZE = (
    24  # of a class's photos, those with the lowest lots stand for it when its folder is gone
)
RESERVE_SIZE = 8  # more, which step in when corrections take some of those away


class Use(IntEnum):
    """A photo that is given twice keeps the later of these."""

    TEST = 0  # it came from a test folder
    VALIDATION = 1
    HOLDOUT = 2  # held out, if its class can do without it
    TRAIN = 3
    IN_WEIGHTS = 4  # it has shaped weights, and so can never be held out


def hash_fraction(files: Tensor, draw: int = 0) -> Tensor:
    """A number from 0 to 1 for each file's digest, which has room for two independent draws."""
    return ((files >> 32 * draw) & (2**32 - 1)).double() / 2**32


def positions(wanted: Tensor, among: Tensor) -> Tensor:
    """Where each wanted digest is among the others, or -1."""
    if not len(among):
        return torch.full_like(wanted, -1)
    ordered, order = among.sort(stable=True)
    found = torch.searchsorted(ordered, wanted.contiguous()).clamp(max=len(among) - 1)
    return torch.where(ordered[found] == wanted, order[found], -1)


@dataclass(frozen=True)
class ImageIndex:
    """A row for each photo. Its key is the digest of its pixels."""

    digests: Tensor
    labels: Tensor
    uses: Tensor
    learnt: Tensor  # whether it is in its class's statistics
    kept: Tensor  # whether its features are

    @classmethod
    def of(cls, digests: Tensor, labels: Tensor, uses: Tensor) -> "ImageIndex":
        no = torch.zeros(len(labels), dtype=torch.bool)
        return cls(digests, labels, uses.to(torch.int8), no, no.clone())

    @classmethod
    def empty(cls) -> "ImageIndex":
        return cls.of(*(torch.empty(size, dtype=torch.long) for size in ((0, 2), 0, 0)))

    @classmethod
    def joined(cls, indexes: Sequence["ImageIndex"]) -> "ImageIndex":
        return cls(*map(torch.cat, zip(*(vars(each).values() for each in indexes), strict=True)))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def keys(self) -> Tensor:
        return self.digests[:, PIXELS]

    @property
    def seen(self) -> Tensor:
        """The digests of the photos that no later score may include."""
        return self.digests[self.learnt | (self.uses == Use.VALIDATION)]

    def labels_of(self, keys: Tensor) -> Tensor:
        """-1 for a photo that it lacks."""
        return torch.cat([self.labels, torch.tensor([-1])])[positions(keys, self.keys)]

    def take(self, chosen: Tensor) -> "ImageIndex":
        return ImageIndex(*(column[chosen] for column in vars(self).values()))

    def including(self, more: "ImageIndex") -> "ImageIndex":
        """Its rows replace those of the same photos."""
        both = ImageIndex.joined([self.take(~torch.isin(self.keys, more.keys)), more])
        return both.take(both.keys.argsort())

    def relabelled(self, labels: Tensor) -> "ImageIndex":
        """With a new label for each old one. The photos of a class that gets -1 are erased."""
        moved = replace(self, labels=labels[self.labels])
        return moved.take(moved.labels >= 0)

    def counts(self, classes: int) -> Tensor:
        """Each class's number of learnt photos."""
        return torch.bincount(self.labels[self.learnt], minlength=classes)

    def has_learnt_same(self, other: "ImageIndex") -> bool:
        """Whether both have learnt the same photos under the same labels."""
        a, b = self.take(self.learnt), other.take(other.learnt)
        return a.keys.equal(b.keys) and a.labels.equal(b.labels)

    def scorable(self, validation: bool) -> Tensor:
        return ~self.learnt & ((self.uses == Use.VALIDATION) == validation)

    def settled(self, at_hand: Tensor) -> "ImageIndex":
        """Decide what is learnt and kept. Only photos that are kept or at hand can change sides."""
        have = self.kept | torch.isin(self.keys, at_hand)
        sure, spare = self.uses > Use.HOLDOUT, self.uses == Use.HOLDOUT
        lacking = FEWEST_LEARNT - torch.bincount(self.labels, sure.double())[self.labels]
        wanted = sure | (spare & (self._ranks(spare) < lacking))
        kept = self._lowest(have & (sure | spare), SAMPLE_SIZE + RESERVE_SIZE)
        for use in (Use.TEST, Use.VALIDATION):
            kept |= self._lowest(have & (self.uses == use), SAMPLE_SIZE)
        return replace(self, learnt=torch.where(have, wanted, self.learnt), kept=kept)

    def sample(self) -> "ImageIndex":
        """The training photos that stand for each class, whether they are learnt or held out."""
        return self.take(self._lowest(self.kept & (self.uses >= Use.HOLDOUT), SAMPLE_SIZE))

    @property
    def held_out(self) -> Tensor:
        """The keys of the photos that came for training, and are kept from it for the score."""
        return self.keys[(self.uses == Use.HOLDOUT) & ~self.learnt]

    def calibrating(self) -> "ImageIndex":
        """The photos that measure confidence. None is from a test folder.

        Those that have shaped the encoder flatter it, so they count only if the others are too few.
        """
        sample = self.sample()
        if not (sample.uses == Use.IN_WEIGHTS).any():
            return sample
        fair = self.take(self.kept & (self.uses > Use.TEST) & (self.uses < Use.IN_WEIGHTS))
        covers = 2 * len(fair.labels.unique()) > len(sample.labels.unique())
        return fair if covers and len(fair) >= 2 * FEWEST_LEARNT else sample

    def familiar(self) -> "ImageIndex":
        """The photos that measure familiarity: a class's test photos, if it has any.

        Training photos often come in series, and then look more familiar than new ones will.
        """
        test, own = self.take(self.kept & (self.uses == Use.TEST)), self.calibrating()
        return test.including(own.take(~torch.isin(own.labels, test.labels)))

    def _lowest(self, among: Tensor, count: int) -> Tensor:
        return among & (self._ranks(among) < count)

    def _ranks(self, among: Tensor) -> Tensor:
        """The place of each of some rows in its class, by lot."""
        groups = torch.where(among, self.labels, -1)
        order = ((groups << 32) + (self.digests[:, FILE] & (2**32 - 1))).argsort(stable=True)
        ranks = torch.empty_like(order)
        ranks[order] = torch.arange(len(order)) - torch.searchsorted(groups[order], groups[order])
        return ranks
