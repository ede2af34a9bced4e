"""The options under `--data`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from rp2f.options.declaration import (
    HARMLESS,
    LASTING,
    LOCAL,
    PRIVATE,
    BatchSize,
    Count,
    Positive,
    Probability,
    Range,
    Seed,
)

MAX_SIDE = 1024
DatasetName = Literal[
    "folders", "cifar10", "cifar100", "tiny-imagenet", "imagenet-r", "cub200", "digits"
]
Scenario = Literal["classes", "domains", "blurry"]
EVERY_SCENARIO: tuple[Scenario, ...] = get_args(Scenario)


# What the harmless places hold is among a run's inputs, which are compared by content.
@dataclass
class DataOptions:
    """The images, and their split into tasks.

    Args:
        dataset: Which data set to read. A protocol file sets it.
        root: The folder that holds the data set or gets its download, or a CSV file of labels.
        scenario: `classes` gives each task new ones. In `domains`, each folder in `root` is a task
            over the same classes. `blurry` is one pass over a stream without task boundaries.
        tasks: How many tasks the classes are dealt into, or each task's class names.
        first_task: How many classes the first of those tasks has. Null deals them evenly.
        class_order_seed: Shuffles the classes or the domains, and draws the stream.
        stages: Of the stream, each of a random size.
        disjoint: The share of the classes that stay within one of them.
        scattered: The share of the other classes' images that come in another stage.
        window: How many of the stream's latest images may be held. Null tells the method the
            stages, for comparison.
        score_every: The stream is scored whenever this many more images have passed.
        validation: The share of each class's training images to hold out. Above 0, the run is
            scored on them and never reads the test images.
        holdout: The share of the photos that is held out for the score, without a test folder.
        skip_broken: Leave out images that cannot be read, instead of refusing to start.
        batch_size: Images in a training step, over all devices together.
        eval_batch_size: Images that are scored at once.
        crop_padding: Pixels of padding before a random crop. 0 turns that crop off.
        train_crop: The share of each side that a last random crop keeps. Below 1, the network
            trains on smaller images than it is scored on, and so is faster.
        flip: Whether training images are mirrored at random. Null mirrors a public data set,
            and not your own folders.
        image_size: The side of the square that images are scaled to. Null is a pretrained
            backbone's own size, or else the size of the first image.
        crop: The central share of the shorter side that is scaled. Null is the backbone's own.
        mean: Subtracted from each channel, on a scale of 0 to 1. Null is the backbone's own.
        std: Divides each channel after that. Null is the backbone's own.
        unrelated: Images of no task's classes, which only MUC reads: a folder, `svhn` to
            download those, or `photos` for patches of two bundled photographs.
        layout: `classes` takes every folder in `root` for a class, whatever it looks like.
        columns: The headers of the paths and of the labels, if `root` is a CSV file.
        images: The folder that holds that CSV file's images, if its paths do not lead to them.
        case_sensitive: Take `A` and `a` for two classes. The model remembers it.
        bit_depth: How many bits of 16-bit files are in use. Null asks the training images.
    """

    dataset: Annotated[DatasetName, LOCAL]
    root: Annotated[str, HARMLESS | LOCAL | PRIVATE] = "data"
    tasks: Annotated[Count | list[list[str | int]], LOCAL] = 10
    first_task: Annotated[int | None, Range(at_least=2), LOCAL] = None
    class_order_seed: Annotated[Seed | None, LOCAL] = None
    scenario: Annotated[Scenario, LOCAL] = "classes"
    stages: Annotated[int, Range(2, 1000), LOCAL] = 5
    disjoint: Annotated[Probability, LOCAL] = 0.5
    scattered: Annotated[Probability, LOCAL] = 0.1
    window: Annotated[BatchSize | None, LOCAL] = 500
    score_every: Annotated[Count, LOCAL] = 1000
    train: Annotated[Any, HARMLESS | LOCAL | PRIVATE] = None
    test: Annotated[Any, HARMLESS | LOCAL | PRIVATE] = None
    validation: Annotated[float, Range(at_least=0, below=1)] = 0.0
    holdout: Annotated[float, Range(at_least=0, below=1)] = 0.2
    skip_broken: Annotated[bool, LOCAL] = False
    batch_size: BatchSize = 32
    eval_batch_size: Annotated[Count, HARMLESS] = 128
    crop_padding: Annotated[int, Range(0, 256)] = 4
    train_crop: Annotated[float, Range(0.25, 1)] = 1.0
    flip: bool | None = None
    transforms: Sequence[Any] = ()
    image_size: Annotated[int | None, Range(4, MAX_SIDE), LASTING] = None
    crop: Annotated[float | None, Range(0.01, 1), LASTING] = None
    mean: Annotated[tuple[Probability, Probability, Probability] | None, LASTING] = None
    std: Annotated[tuple[Positive, Positive, Positive] | None, LASTING] = None
    unrelated: Annotated[str | None, HARMLESS | PRIVATE] = None
    layout: Annotated[Literal["auto", "classes"], HARMLESS | LOCAL] = "auto"
    columns: Annotated[Sequence[str], HARMLESS | LOCAL] = ("path", "label")
    images: Annotated[str | None, HARMLESS | LOCAL | PRIVATE] = None
    case_sensitive: bool = False
    bit_depth: Literal[8, 10, 12, 14, 16] | None = None

    @property
    def mirrors(self) -> bool:
        """Mirroring would merge a user's left and right arrows, and harm text."""
        return self.dataset != "folders" if self.flip is None else self.flip
