"""The image index: which images a model knows, by their content, and what it does with each.

Every decision here depends on the set of images, and never on the order in which they came.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from rp2f.index.digests import FILE, PIXELS

FEWEST_LEARNT = 5  # a class holds no image out before it has this many others
# The model keeps the features of each class's images with the lowest hash fractions.
SAMPLE_SIZE = 24  # this many represent the class when its folder is gone
RESERVE_SIZE = 8  # this many more replace those that are relabelled


class Use(IntEnum):
    """What an image is for. An image that is given twice keeps the higher value."""

    TEST = 0  # it came from a test folder
    VALIDATION = 1
    HOLDOUT = 2  # it is held out of training, if its class has enough other images
    TRAIN = 3
    IN_WEIGHTS = 4  # weights were trained on it, so it can never be held out


def hash_fraction(files: Tensor, draw: int = 0) -> Tensor:
    """Return a number from 0 to 1 for each file digest. Draws 0 and 1 are independent."""
    return ((files >> 32 * draw) & (2**32 - 1)).double() / 2**32


def positions(wanted: Tensor, among: Tensor) -> Tensor:
    """Return the first position of each wanted digest among the others, or -1."""
    if not len(among):
        return torch.full_like(wanted, -1)
    ordered, order = among.sort(stable=True)
    found = torch.searchsorted(ordered, wanted.contiguous()).clamp(max=len(among) - 1)
    return torch.where(ordered[found] == wanted, order[found], -1)


@dataclass(frozen=True)
class ImageIndex:
    """A table with a row for each image. An image's key is the digest of its pixels."""

    digests: Tensor
    labels: Tensor
    uses: Tensor
    learnt: Tensor  # whether the image is in its class's statistics
    kept: Tensor  # whether the model keeps the image's features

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
        """The digests of the images that may be trained or tuned on, and so are never scored."""
        return self.digests[self.trainable | (self.uses == Use.VALIDATION)]

    @property
    def trainable(self) -> Tensor:
        """Marks the learnt images that are not held out."""
        return self.learnt & self._wanted_for_training()

    def labels_of(self, keys: Tensor) -> Tensor:
        """Return the label of each image, or -1 for one that is not in the index."""
        return torch.cat([self.labels, torch.tensor([-1])])[positions(keys, self.keys)]

    def take(self, chosen: Tensor) -> "ImageIndex":
        return ImageIndex(*(column[chosen] for column in vars(self).values()))

    def including(self, more: "ImageIndex") -> "ImageIndex":
        """Add the rows of `more`, which replace any rows of the same images."""
        both = ImageIndex.joined([self.take(~torch.isin(self.keys, more.keys)), more])
        return both.take(both.keys.argsort())

    def relabelled(self, labels: Tensor) -> "ImageIndex":
        """Replace each label `n` by `labels[n]`, and erase the images that get -1."""
        moved = replace(self, labels=labels[self.labels])
        return moved.take(moved.labels >= 0)

    def counts(self, classes: int) -> Tensor:
        """Return each class's number of learnt images."""
        return torch.bincount(self.labels[self.learnt], minlength=classes)

    def has_learnt_same(self, other: "ImageIndex") -> bool:
        """Whether both have the same trainable images under the same labels."""
        a, b = self.take(self.trainable), other.take(other.trainable)
        return a.keys.equal(b.keys) and a.labels.equal(b.labels)

    def scorable(self, validation: bool) -> Tensor:
        return ~self.trainable & ((self.uses == Use.VALIDATION) == validation)

    def with_decisions(self, available: Tensor, learns_held_out: bool) -> "ImageIndex":
        """Decide what is learnt and kept. Only kept images and the `available` keys can change."""
        have = self.kept | torch.isin(self.keys, available)
        given = self.uses >= Use.HOLDOUT
        wanted = given if learns_held_out else self._wanted_for_training()
        kept = self._lowest(have & given, SAMPLE_SIZE + RESERVE_SIZE)
        for use in (Use.TEST, Use.VALIDATION):
            kept |= self._lowest(have & (self.uses == use), SAMPLE_SIZE)
        return replace(self, learnt=torch.where(have, wanted, self.learnt), kept=kept)

    def sample(self) -> "ImageIndex":
        """Return the training images that represent each class, whether learnt or held out."""
        return self.take(self._lowest(self.kept & (self.uses >= Use.HOLDOUT), SAMPLE_SIZE))

    @property
    def held_out(self) -> Tensor:
        """The keys of the images that were given for training, but are held out for the score."""
        return self.keys[(self.uses == Use.HOLDOUT) & ~self.trainable]

    def calibration_rows(self) -> "ImageIndex":
        """Return the images on which confidence is calibrated. None is from a test folder.

        Images that the encoder trained on look too easy, so they count only if others are too few.
        """
        sample = self.sample()
        if not (sample.uses == Use.IN_WEIGHTS).any():
            return sample
        fair = self.take(self.kept & (self.uses > Use.TEST) & (self.uses < Use.IN_WEIGHTS))
        covers = 2 * len(fair.labels.unique()) > len(sample.labels.unique())
        return fair if covers and len(fair) >= 2 * FEWEST_LEARNT else sample

    def familiarity_rows(self) -> "ImageIndex":
        """Return the images that measure familiarity: a class's test images, if it has any.

        Training images often come in series, and then look more familiar than new ones will.
        """
        test, own = self.take(self.kept & (self.uses == Use.TEST)), self.calibration_rows()
        return test.including(own.take(~torch.isin(own.labels, test.labels)))

    def _wanted_for_training(self) -> Tensor:
        """Mark the training images, and those of the hold-out that a small class cannot spare."""
        train = self.uses > Use.HOLDOUT
        lacking = FEWEST_LEARNT - torch.bincount(self.labels, train.double())[self.labels]
        return train | self._lowest(self.uses == Use.HOLDOUT, lacking)

    def _lowest(self, among: Tensor, count: int | Tensor) -> Tensor:
        """Narrow a mask to the `count` images of each class with the lowest hash fractions."""
        groups = torch.where(among, self.labels, -1)
        order = ((groups << 32) + (self.digests[:, FILE] & (2**32 - 1))).argsort(stable=True)
        ranks = torch.empty_like(order)
        ranks[order] = torch.arange(len(order)) - torch.searchsorted(groups[order], groups[order])
        return among & (ranks < count)
