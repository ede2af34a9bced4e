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
ORACLE = "oracle"
SHIPPED_READOUTS = ("native", "fitted", ORACLE)
CONFIG_FORMAT = 2


# The paths are RESUMABLE because a continued run compares the images there by their content.
@dataclass
class DataOptions:
    """The images, and their split into tasks.

    Args:
        dataset: Which data set to read. A protocol file sets it.
        root: The folder that holds the data set or receives its download, or a CSV file of labels.
        scenario: In `classes`, each task has new classes. In `domains`, each folder in `root` is a
            task with the same classes. `blurry` is one pass over a stream without task boundaries.
        tasks: The number of tasks to split the classes into, or a list of each task's class names.
        first_task: The number of classes in the first task. Null splits the classes evenly.
        class_order_seed: The seed that shuffles the classes or the domains, and draws the stream.
        stages: The number of stages in a blurry stream. Their sizes are random.
        disjoint: The fraction of a blurry stream's classes that appear in only one stage.
        scattered: The fraction of the other classes' images that are moved to another stage.
        window: How many of the stream's latest images a method may hold. Null gives it whole
            stages instead, for comparison.
        score_every: The number of a stream's images between one evaluation and the next.
        validation: The fraction of each class's training images to hold out. Above 0, the run is
            scored on them and never reads the test images.
        holdout: The fraction of your photos to hold out for scoring, if there is no test folder.
        skip_broken: Leave out images that cannot be read, instead of refusing to start.
        batch_size: The number of images in a training step, over all devices together.
        eval_batch_size: The number of images that are scored at once.
        crop_padding: The pixels of padding before a random crop. 0 turns that crop off.
        train_crop: The fraction of each side that a final random crop keeps. Below 1, the network
            trains on smaller images than it is scored on, which is faster.
        flip: Whether to mirror training images at random. Null mirrors a public data set, but not
            your own photos.
        image_size: The side of the square that images are scaled to. Null uses a pretrained
            backbone's size, or else the size of the first image.
        crop: The fraction of the shorter side that the centre crop keeps. Null uses the backbone's.
        mean: The mean to subtract from each channel, from 0 to 1. Null uses the backbone's.
        std: The standard deviation to divide each channel by. Null uses the backbone's.
        unrelated: Images from outside the tasks' classes, which only MUC uses: a folder, `svhn` to
            download SVHN, or `photos` for patches of two bundled photographs.
        layout: `classes` treats every folder in `root` as a class. `auto` detects the layout.
        columns: The names of the path column and the label column, if `root` is a CSV file.
        images: The folder of a CSV file's images, if the paths in the file do not lead to them.
        case_sensitive: Treat `A` and `a` as different classes. The model remembers this.
        bit_depth: How many bits of 16-bit files are in use. Null infers it from training images.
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
        """Whether the data is a public data set, and not a user's own images."""
        return self.dataset != "folders"

    @property
    def mirrors(self) -> bool:
        """Whether to flip. By default a user's images are not: they may show arrows or text."""
        return self.is_public if self.flip is None else self.flip


def is_readout_name(name: str) -> bool:
    """Whether the name is a shipped read-out's, or has the form of a class path."""
    parts = name.split(".")
    return name in SHIPPED_READOUTS or (len(parts) > 1 and all(map(str.isidentifier, parts)))


class Pooling(NamedTuple):
    """How a backbone's feature maps become features. `ReadoutOptions` describes the fields."""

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
    """How features become class scores. All but the last two are for the `fitted` read-out.

    Args:
        task_heads: Give each task a head of its own, for Task-IL. If false, the Gaussian head
            chooses among that task's classes.
        solve_head: Fit each task's head to convergence. If false, use the one the method trained.
        l2: The L2 penalty on the weights of a solved head.
        wide_features: Also give the heads the outputs of the encoder's earlier stages.
        grids: The side of the pooling grid for each of those stages, from the latest backwards.
            0 skips a stage. Null is [2, 3, 3] for rp2f's ResNet, and none for a pretrained network.
        inner_features: Also pool the activations inside each stage's last block. This needs rp2f's
            ResNet, with at most 256 final channels.
        power: Raise each feature's magnitude to this power, which damps rare, large values.
        unit_length: Scale each stage's features to length 1.
        mirror: Average the features of an image and of its mirror image, at twice the cost. It
            applies only if `data.flip` is on.
        move_statistics: Adjust the old BatchNorm statistics as the weights change, and keep their
            mean over the tasks. If false, keep the newest task's.
        realign_heads: Correct the old heads for the features' drift.
        gaussian_head: Choose among all classes by their stored means and covariance. If false,
            concatenate the outputs of the tasks' heads.
        class_axes: How many of each class's principal axes are added to the Gaussian head's shared
            covariance for that class.
        drift_errors: Make the Gaussian head allow for the errors of the drift correction.
        task_statistics: Give the `native` read-out BatchNorm statistics for each task, which are
            adjusted as the weights change. Only Task-IL uses them.
        probe_images: How many of the current task's images are used for BatchNorm statistics.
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
    """General options of a run.

    Args:
        format: The configuration format's version.
        protocol: A name for the combination of data, backbone and schedule.
        variant: The run's name in reports. By default it is the method's name.
        seed_everything: The seed for the weights, the batches and the crops.
        readouts: The read-outs to score, of which the first predicts: `native` (as in the method's
            paper), `fitted`, `oracle` or a class path. Null is `fitted` for RP2F and `frozen`, and
            `native` for the other methods.
        label_smoothing: The fraction of each label that training spreads over all classes.
        bfloat16: Use `bf16-mixed` on hardware that supports it, unless `trainer.precision` is set.
        feature_cache: A folder that keeps a frozen, pretrained backbone's features for later runs.
        keep_tasks: Also save the encoder after each task, for `rp2f rescore`.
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
    """The default optimiser: SGD, with a learning rate that falls in steps.

    Args:
        lr: The learning rate.
        momentum: SGD's momentum.
        weight_decay: SGD's weight decay.
        decay_at: The fractions of a task's epochs after which the rate is multiplied by `decay`.
        decay: The factor by which the learning rate falls at each of `decay_at`.
        cooldown: The final fraction of a task's steps, over which the rate falls linearly to 0.
            Above 0, the rate also warms up over the first 5% of the steps.
        muon: Train convolutions with Muon, at this multiple of `lr`. 0 trains them with SGD.
    """

    lr: Positive = 0.05
    momentum: Annotated[float, Range(at_least=0, below=1)] = 0.0
    weight_decay: NonNegative = 0.0
    decay_at: tuple[Share, ...] = ()
    decay: Share = 0.1
    cooldown: Probability = 0.0
    muon: NonNegative = 0.0


@dataclass
class TrainerOptions:
    """The ranges and roles of the options of Lightning's Trainer, which declares them itself."""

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
    callbacks: Annotated[Any, RESUMABLE | LOCAL]  # any that affect training count as inputs
    logger: Annotated[Any, RESUMABLE | LOCAL]
    profiler: Annotated[Any, RESUMABLE | LOCAL]


class AllOptions(RunOptions):
    """All options of a run. One that is not declared here or in these groups has the role LOCAL."""

    relabel: Annotated[bool, RESUMABLE | LOCAL]
    data: DataOptions
    backbone: Annotated[Any, IMMUTABLE]
    method: Any
    readout: ReadoutOptions
    optimizer: OptimizerOptions  # unless it has a `class_path`
    lr_scheduler: Any
    trainer: TrainerOptions
