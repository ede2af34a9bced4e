"""A run's options, each with its range and its role."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args

from rp2f.config.declaration import (
    IMMUTABLE,
    LOCAL,
    PRIVATE,
    RESUMABLE,
    BatchSize,
    Count,
    NonNegative,
    Positive,
    Probability,
    Range,
    Seed,
    Share,
)

MAX_SIDE = 1024
DatasetName = Literal[
    "folders", "cifar10", "cifar100", "tiny-imagenet", "imagenet-r", "cub200", "digits"
]
Scenario = Literal["classes", "domains", "blurry"]
EVERY_SCENARIO: tuple[Scenario, ...] = get_args(Scenario)


# What the harmless places hold is among a run's inputs, which are compared by content.
ORACLE = "oracle"
SHIPPED_READOUTS = ("native", "fitted", ORACLE)
CONFIG_FORMAT = 2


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
    root: Annotated[str, RESUMABLE | LOCAL | PRIVATE] = "data"
    tasks: Annotated[Count | list[list[str | int]], LOCAL] = 10
    first_task: Annotated[int | None, Range(at_least=2), LOCAL] = None
    class_order_seed: Annotated[Seed | None, LOCAL] = None
    scenario: Annotated[Scenario, LOCAL] = "classes"
    stages: Annotated[int, Range(2, 1000), LOCAL] = 5
    disjoint: Annotated[Probability, LOCAL] = 0.5
    scattered: Annotated[Probability, LOCAL] = 0.1
    window: Annotated[BatchSize | None, LOCAL] = 500
    score_every: Annotated[Count, LOCAL] = 1000
    train: Annotated[Any, RESUMABLE | LOCAL | PRIVATE] = None
    test: Annotated[Any, RESUMABLE | LOCAL | PRIVATE] = None
    validation: Annotated[float, Range(at_least=0, below=1)] = 0.0
    holdout: Annotated[float, Range(at_least=0, below=1)] = 0.2
    skip_broken: Annotated[bool, LOCAL] = False
    batch_size: BatchSize = 32
    eval_batch_size: Annotated[Count, RESUMABLE] = 128
    crop_padding: Annotated[int, Range(0, 256)] = 4
    train_crop: Annotated[float, Range(0.25, 1)] = 1.0
    flip: bool | None = None
    transforms: Sequence[Any] = ()
    image_size: Annotated[int | None, Range(4, MAX_SIDE), IMMUTABLE] = None
    crop: Annotated[float | None, Range(0.01, 1), IMMUTABLE] = None
    mean: Annotated[tuple[Probability, Probability, Probability] | None, IMMUTABLE] = None
    std: Annotated[tuple[Positive, Positive, Positive] | None, IMMUTABLE] = None
    unrelated: Annotated[str | None, RESUMABLE | PRIVATE] = None
    layout: Annotated[Literal["auto", "classes"], RESUMABLE | LOCAL] = "auto"
    columns: Annotated[Sequence[str], RESUMABLE | LOCAL] = ("path", "label")
    images: Annotated[str | None, RESUMABLE | LOCAL | PRIVATE] = None
    case_sensitive: bool = False
    bit_depth: Literal[8, 10, 12, 14, 16] | None = None

    @property
    def is_public(self) -> bool:
        """Whether it is one of the public data sets, and not a user's own images."""
        return self.dataset != "folders"

    @property
    def mirrors(self) -> bool:
        """Mirroring would merge a user's left and right arrows, and harm text."""
        return self.is_public if self.flip is None else self.flip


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

    task_heads: Annotated[bool, IMMUTABLE] = True
    solve_head: bool = True
    l2: Positive = 1e-3
    wide_features: Annotated[bool, IMMUTABLE] = True
    grids: Annotated[list[int] | None, Range(0, 8), IMMUTABLE] = None
    inner_features: Annotated[bool, IMMUTABLE] = False
    power: Annotated[float, Range(0.1, 1), IMMUTABLE] = 1.0
    unit_length: Annotated[bool, IMMUTABLE] = False
    mirror: Annotated[bool, IMMUTABLE] = False
    move_statistics: Annotated[bool, IMMUTABLE] = True
    realign_heads: bool = True
    gaussian_head: Annotated[bool, IMMUTABLE] = True
    class_axes: Annotated[int, Range(0, 64), IMMUTABLE] = 0
    drift_errors: bool = False
    task_statistics: Annotated[bool, IMMUTABLE] = False
    probe_images: BatchSize = 1000

    @property
    def pooling(self) -> Pooling:
        how = (self.inner_features, self.power, self.unit_length, self.mirror)
        return Pooling(self.grids or [], *how)


@dataclass
class RunOptions:
    """The run.

    Args:
        format: The configuration format's version.
        protocol: A name for the data, backbone and schedule.
        variant: The run's name in reports, if not its method's.
        seed_everything: Seeds weights, batches and crops.
        readouts: Those to score, of which the first predicts: `native`, `fitted`, `oracle` or a
            class path. Null is `fitted` for RP2F and `frozen`, and otherwise `native`, the way of
            the method's paper.
        label_smoothing: The share of each label that training spreads over all classes.
        bfloat16: Take `bf16-mixed` on hardware that has it, unless `trainer.precision` is set.
        feature_cache: A folder that keeps a frozen, pretrained backbone's features for later runs.
        keep_tasks: Also keep the encoder after each task, for `rp2f rescore`.
    """

    format: Annotated[int, RESUMABLE | LOCAL] = CONFIG_FORMAT
    protocol: str | None = None
    variant: Annotated[str, RESUMABLE | LOCAL] = ""
    seed_everything: Seed = 0
    readouts: Annotated[list[str] | None, IMMUTABLE] = None
    label_smoothing: Annotated[float, Range(at_least=0, below=1)] = 0.0
    bfloat16: bool = False
    feature_cache: Annotated[str | None, RESUMABLE | LOCAL | PRIVATE] = None
    keep_tasks: Annotated[bool, RESUMABLE | LOCAL] = False


@dataclass
class OptimizerOptions:
    """The default optimiser: SGD, with a rate that falls in steps.

    Args:
        lr: The learning rate.
        momentum: SGD's momentum.
        weight_decay: SGD's weight decay.
        decay_at: The shares of a task's epochs after which the rate is multiplied by `decay`.
        decay: That factor.
        cooldown: The last share of a task's steps, over which the rate falls evenly to 0. With
            one, it also rises over the first twentieth.
        muon: Convolutions take Muon's steps, at this multiple of `lr`. 0 leaves them to SGD.
    """

    lr: Positive = 0.05
    momentum: Annotated[float, Range(at_least=0, below=1)] = 0.0
    weight_decay: NonNegative = 0.0
    decay_at: tuple[Share, ...] = ()
    decay: Share = 0.1
    cooldown: Probability = 0.0
    muon: NonNegative = 0.0


class TrainerOptions:
    """Lightning declares them. These are their ranges and roles."""

    max_epochs: Count
    limit_train_batches: Positive
    accumulate_grad_batches: Count
    precision: Any
    gradient_clip_val: NonNegative
    gradient_clip_algorithm: Any
    deterministic: Any
    benchmark: Any
    log_every_n_steps: Annotated[Positive, RESUMABLE]
    detect_anomaly: Annotated[Any, RESUMABLE]
    enable_progress_bar: Annotated[Any, RESUMABLE]
    enable_model_summary: Annotated[Any, RESUMABLE]
    enable_checkpointing: Annotated[Any, RESUMABLE | LOCAL]
    num_sanity_val_steps: Annotated[Any, RESUMABLE | LOCAL]
    use_distributed_sampler: Annotated[Any, RESUMABLE | LOCAL]
    accelerator: Annotated[Any, RESUMABLE | LOCAL]
    strategy: Annotated[Any, RESUMABLE | LOCAL]
    callbacks: Annotated[Any, RESUMABLE | LOCAL]  # those that act are among the run's inputs
    logger: Annotated[Any, RESUMABLE | LOCAL]
    profiler: Annotated[Any, RESUMABLE | LOCAL]


class AllOptions(RunOptions):
    """Any option that is not declared, here or in one of these groups, is local."""

    relabel: Annotated[bool, RESUMABLE | LOCAL]
    data: DataOptions
    backbone: Annotated[Any, IMMUTABLE]
    method: Any
    readout: ReadoutOptions
    optimizer: OptimizerOptions  # unless it has a `class_path`
    lr_scheduler: Any
    trainer: TrainerOptions
