"""The 1,797 handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI)."""

from pathlib import Path

import torch

from rp2f.data.images import ImageSet
from rp2f.data.reader import Reader

_TEST_SHARE = 0.2


def read_digits(root: Path, split: str, reader: Reader) -> ImageSet:
    """8x8 grey images as RGB. A fixed fifth of each class is the test split; `root` is unused."""
    from sklearn.datasets import load_digits  # slow to import, and no other data set needs it

    digits = load_digits()
    grey = (torch.from_numpy(digits.images) * (255 / 16)).round().to(torch.uint8)
    everything = ImageSet.of(
        source=grey[..., None].repeat(1, 1, 1, 3),
        labels=torch.from_numpy(digits.target).long(),
        classes=[str(name) for name in digits.target_names],
    )
    train, test = everything.split_by_position(_TEST_SHARE)
    return reader.adapt(train if split == "train" else test)
