"""The options under `--readout`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from rp2f.options.declaration import LASTING, BatchSize, Positive, Range

ORACLE = "oracle"
SHIPPED_READOUTS = ("native", "fitted", ORACLE)


def is_readout_name(name: str) -> bool:
    """Whether it is a shipped read-out's name, or has the form of a class path."""
    parts = name.split(".")
    return name in SHIPPED_READOUTS or (len(parts) > 1 and all(map(str.isidentifier, parts)))


class Pooling(NamedTuple):
    """How a backbone's maps become features. `ReadoutOptions` describes the fields."""

    grids: Sequence[int] = ()
    inner_features: bool = False
    power: float = 1.0
    unit_length: bool = False
    mirror: bool = False

    @property
    def is_wide(self) -> bool:
        return bool(self.grids or self.inner_features)


PLAIN = Pooling()  # the backbone's own output


@dataclass
class ReadoutOptions:
    """How features become class scores. All but the last two are the `fitted` read-out's.

    Args:
        task_heads: Give each task a head of its own, for Task-IL. False has the Gaussian head
            choose among that task's classes.
        solve_head: Fit each task's head to convergence. False takes the one that the method made.
        l2: The weight of a solved head's squared weights.
        wide_features: Give the heads the outputs of the encoder's earlier stages as well.
        grids: The side of the grid over which each of those is pooled, from the latest backwards.
            0 skips one. Null is [2, 3, 3] for our ResNet, and none for a pretrained network.
        inner_features: Also pool the activations inside each stage's last block. Only our ResNet
            gives them, and only if it ends in at most 256 channels.
        power: Raise each feature's size to this power, which evens out rare, large values.
        unit_length: Scale each stage's features to length 1.
        mirror: Average the features of an image and of its mirror image, at twice the cost. It
            applies only if `data.flip` does.
        move_statistics: Move the old BatchNorm statistics as the weights change, and keep their
            mean over the tasks. False keeps the newest task's.
        realign_heads: Correct the old heads for the features' drift.
        gaussian_head: Choose among all classes by their stored statistics, not by the tasks'
            heads side by side.
        class_axes: How many of each class's principal axes widen the Gaussian head's shared
            covariance for that class.
        drift_errors: Have the Gaussian head allow for the drift that its maps cannot predict.
        task_statistics: Give the `native` read-out BatchNorm statistics for each task, which move
            as the weights change. Only Task-IL uses them.
        probe_images: How many of the current task's images measure BatchNorm statistics.
    """

    task_heads: Annotated[bool, LASTING] = True
    solve_head: bool = True
    l2: Positive = 1e-3
    wide_features: Annotated[bool, LASTING] = True
    grids: Annotated[list[int] | None, Range(0, 8), LASTING] = None
    inner_features: Annotated[bool, LASTING] = False
    power: Annotated[float, Range(0.1, 1), LASTING] = 1.0
    unit_length: Annotated[bool, LASTING] = False
    mirror: Annotated[bool, LASTING] = False
    move_statistics: Annotated[bool, LASTING] = True
    realign_heads: bool = True
    gaussian_head: Annotated[bool, LASTING] = True
    class_axes: Annotated[int, Range(0, 64), LASTING] = 0
    drift_errors: bool = False
    task_statistics: Annotated[bool, LASTING] = False
    probe_images: BatchSize = 1000

    @property
    def pooling(self) -> Pooling:
        how = (self.inner_features, self.power, self.unit_length, self.mirror)
        return Pooling(self.grids or [], *how)
