"""How well reconstruction of raw pixels can classify at all, as a yardstick for DCPOC.

    python benchmarks/pixel_subspaces.py

Each class gets its best linear autoencoder, which is its mean and leading principal components. The
images are those of `search.py`: three tasks of the small protocol, scored on validation images.
"""

import torch
from torch import Tensor

from rp2f.config.options import DataOptions
from rp2f.data.module import TaskDataModule
from rp2f.index.image_set import ImageSet

TASKS, CODES = 3, (0, 3, 10, 30, 100, 250)


def pixels(images: ImageSet) -> Tensor:
    return images[torch.arange(len(images))].flatten(1) / 255


def errors(own: Tensor, images: Tensor) -> Tensor:
    """Each image's summed squared error, for each length of code."""
    mean = own.mean(dim=0)
    squares = ((images - mean) @ torch.linalg.svd(own - mean, full_matrices=False).Vh.T).square()
    whole = (images - mean).square().sum(dim=1)
    return torch.stack([whole - squares[:, :code].sum(dim=1) for code in CODES])


def main() -> None:
    data = TaskDataModule(DataOptions("cifar100", validation=0.1))
    data.read_for_training()
    right, own_error = [], []
    for task, scored in enumerate(map(data.scored_set, range(TASKS))):
        classes = (pixels(data.train.select([name])) for name in data.tasks[task])
        found = torch.stack([errors(own, pixels(scored)) for own in classes], dim=2)
        right.append((found.argmin(dim=2) == scored.labels).float().mean(dim=1))
        own_error.append(found[:, torch.arange(len(scored)), scored.labels].mean(dim=1))
    for code, share, error in zip(CODES, sum(right) / TASKS, sum(own_error) / TASKS, strict=True):
        print(f"{code} components: Task-IL ACC {100 * share:.2f}, own class's error {error:.0f}")


if __name__ == "__main__":
    main()
