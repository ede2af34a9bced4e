"""A run's own options, and those under `--optimizer` and `--trainer`."""

from dataclasses import dataclass
from typing import Annotated, Any

from rp2f.options.data import DataOptions
from rp2f.options.declaration import (
    HARMLESS,
    LASTING,
    LOCAL,
    PRIVATE,
    Count,
    NonNegative,
    Positive,
    Probability,
    Range,
    Seed,
    Share,
)
from rp2f.options.readout import ReadoutOptions

CONFIG_FORMAT = 2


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

    format: Annotated[int, HARMLESS | LOCAL] = CONFIG_FORMAT
    protocol: str | None = None
    variant: Annotated[str, HARMLESS | LOCAL] = ""
    seed_everything: Seed = 0
    readouts: Annotated[list[str] | None, LASTING] = None
    label_smoothing: Annotated[float, Range(at_least=0, below=1)] = 0.0
    bfloat16: bool = False
    feature_cache: Annotated[str | None, HARMLESS | LOCAL | PRIVATE] = None
    keep_tasks: Annotated[bool, HARMLESS | LOCAL] = False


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
    log_every_n_steps: Annotated[Positive, HARMLESS]
    detect_anomaly: Annotated[Any, HARMLESS]
    enable_progress_bar: Annotated[Any, HARMLESS]
    enable_model_summary: Annotated[Any, HARMLESS]
    enable_checkpointing: Annotated[Any, HARMLESS | LOCAL]
    num_sanity_val_steps: Annotated[Any, HARMLESS | LOCAL]
    use_distributed_sampler: Annotated[Any, HARMLESS | LOCAL]
    accelerator: Annotated[Any, HARMLESS | LOCAL]
    strategy: Annotated[Any, HARMLESS | LOCAL]
    callbacks: Annotated[Any, HARMLESS | LOCAL]  # those that act are among the run's inputs
    logger: Annotated[Any, HARMLESS | LOCAL]
    profiler: Annotated[Any, HARMLESS | LOCAL]


class AllOptions(RunOptions):
    """Any option that is not declared, here or in one of these groups, is local."""

    relabel: Annotated[bool, HARMLESS | LOCAL]
    data: DataOptions
    backbone: Annotated[Any, LASTING]
    method: Any
    readout: ReadoutOptions
    optimizer: OptimizerOptions  # unless it has a `class_path`
    lr_scheduler: Any
    trainer: TrainerOptions
