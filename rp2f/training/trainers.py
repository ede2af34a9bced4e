"""Building a fresh Lightning Trainer for every phase, from the options under `--trainer`."""

import inspect
import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import GradClipAlgorithmType

from rp2f.config.parser import Layer, merged
from rp2f.config.settings import Settings
from rp2f.data.batches import batch_sizes
from rp2f.data.module import Process, TaskDataModule
from rp2f.errors import InputError, as_input_error, counted
from rp2f.methods.phase import Phase
from rp2f.networks.precision import has_bfloat16

TRAINER_DEFAULTS = {name: p.default for name, p in inspect.signature(Trainer).parameters.items()}

_EPOCHS = "every task trains for whole epochs; set --trainer.max_epochs"
_SCORING = "each task is scored once, when it ends, on all of its images"
_LOADING = "rp2f batches and shares out the images itself"
_REFUSED = {
    "barebones": "a run needs its checkpoints",
    "check_val_every_n_epoch": _SCORING,
    "default_root_dir": "use --run_dir",
    "enable_checkpointing": "a run needs its checkpoints",
    "fast_dev_run": "use --trainer.max_epochs 1 --trainer.limit_train_batches 1",
    "limit_predict_batches": _SCORING,
    "limit_test_batches": _SCORING,
    "limit_val_batches": _SCORING,
    "max_steps": _EPOCHS,
    "max_time": "stop the run at any time, and the same command continues it",
    "min_epochs": _EPOCHS,
    "min_steps": _EPOCHS,
    "model_registry": "checkpoints stay in --run_dir",
    "num_sanity_val_steps": _SCORING,
    "overfit_batches": _LOADING,
    "reload_dataloaders_every_n_epochs": _LOADING,
    "sync_batchnorm": "rp2f averages BatchNorm's statistics over the devices itself",
    "use_distributed_sampler": _LOADING,
    "val_check_interval": _SCORING,
}
# These values are allowed, since they only spell out what happens anyway.
_ALREADY_SO = {
    "enable_checkpointing": True,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed", "32", "bf16", "16")

_NOISE = (
    r".*isinstance\(treespec, LeafSpec\)",
    r"`broadcast_buffers` is deprecated",  # torch 2.11 lacks its successor
    r"Found .* in eval mode at the start of training",  # a teacher
    r"GPU available but not used",
    r"Grad strides do not match bucket view strides",
    r"The number of training batches .* is smaller than the logging interval",
    r"The `srun` command is available on your system but is not used",
)


class Trainers:
    """Checks the settings under `--trainer` once, and then builds Trainers from them."""

    def __init__(self, settings: Settings, bfloat16: bool = False) -> None:
        quieten_lightning()
        self._parsed = merged(_trainer_parser(), [Layer({"trainer": settings})])
        given = self._options()
        _check(given)
        self.epochs: int = given["max_epochs"]
        self.show_progress = given["enable_progress_bar"] is not False
        self._limit_batches: int | float | None = given["limit_train_batches"]
        self.tensorboard = given["logger"] is not False
        self.own_loggers = _listed(given["logger"])  # these serve the whole run
        self._first = first = _construct(given | {"logger": False, "enable_checkpointing": None})
        self.process = Process(first.strategy.root_device, first.global_rank, first.world_size)
        promoted = bfloat16 and given["precision"] is None and has_bfloat16(self.process.device)
        if promoted:
            self._parsed.trainer.precision = "bf16-mixed"
        self.in_bfloat16 = promoted or str(given["precision"]).startswith("bf16")

    def connect(self) -> None:
        """Start any other processes and connect to them, which the work between Trainers needs."""
        if launcher := self._first.strategy.launcher:
            launcher.launch(lambda: None, trainer=self._first)
        self._first.strategy.setup_environment()

    def epochs_of(self, phase: Phase) -> int:
        return phase.epochs or max(1, math.ceil(round(phase.share * self.epochs, 6)))

    def check_batches(self, data: TaskDataModule, tasks: range) -> None:
        """Refuse a lesson that would leave a process, or an epoch, nothing to train on."""
        processes, limit = self.process.processes, self._limit_batches
        sizes = batch_sizes(data.image_count(tasks), data.options.batch_size, processes)
        if min(sizes) < 2 * processes:
            raise InputError(
                f"Each of {processes} devices needs two images of a batch, but task {tasks.stop} "
                f"has a batch of {min(sizes)} (data.batch_size is {data.options.batch_size})."
            )
        if isinstance(limit, float) and limit * len(sizes) < 1:
            raise InputError(
                f"trainer.limit_train_batches {limit} leaves task {tasks.stop} without a batch."
            )

    def for_phase(
        self,
        phase: Phase,
        callbacks: Sequence[Callback],
        loggers: list[Logger],
        checkpoints: CheckpointIO,
        folder: Path,
    ) -> Trainer:
        options = self._options()
        # The Trainer refuses to clip under manual optimisation, so the phase does it.
        if bound := options.pop("gradient_clip_val"):
            how = GradClipAlgorithmType((options["gradient_clip_algorithm"] or "norm").lower())
            phase.clip = lambda own: phase.trainer.precision_plugin.clip_gradients(own, bound, how)
        phase.accumulation = options["accumulate_grad_batches"]
        if not phase.automatic_optimization:  # the phase accumulates too
            del options["accumulate_grad_batches"]
        if isinstance(limit := options["limit_train_batches"], float):
            # A share leaves at least one batch, as a phase on a small memory has few.
            limit = int(limit) if limit > 1 else max(1, int(limit * len(phase.training_data())))
        if isinstance(self._first.strategy, DDPStrategy):
            # A manual step may use only some of the parameters. Buffers are averaged instead.
            options["strategy"] = DDPStrategy(
                find_unused_parameters=not phase.automatic_optimization, broadcast_buffers=False
            )
        return _construct(
            options
            | {
                "max_epochs": self.epochs_of(phase),
                "limit_train_batches": limit,
                "callbacks": [*callbacks, *_listed(options["callbacks"])],
                "logger": loggers or False,
                "plugins": [checkpoints, *_listed(options["plugins"])],
                "default_root_dir": folder,
                "enable_progress_bar": False,
                "enable_model_summary": bool(options["enable_model_summary"]),
                "use_distributed_sampler": False,
            }
        )

    def for_scoring(self, callbacks: list[Callback], loggers: Sequence[Logger] = ()) -> Trainer:
        """Return a Trainer with these callbacks and then the user's, which get the test hooks."""
        options = self._options()
        own = {"callbacks": [*callbacks, *_listed(options["callbacks"])], "profiler": None}
        return _for_scoring(options | own, loggers)

    def _options(self) -> dict[str, Any]:
        """Return new objects, since strategies, plugins and callbacks cannot serve two Trainers."""
        return dict(_trainer_parser().instantiate(self._parsed.clone()).trainer)


@cache
def _trainer_parser() -> LightningArgumentParser:
    parser = LightningArgumentParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    add_trainer_arguments(parser)
    return parser


def add_trainer_arguments(parser: LightningArgumentParser) -> None:
    """Add Lightning's options. Under its own type, `limit_train_batches 1` would become 1.0."""
    parser.add_class_arguments(
        Trainer,
        "trainer",
        skip={"limit_train_batches"},
        instantiate=False,
        fail_untyped=False,
        sub_configs=True,
    )
    help = "A whole number of batches for each epoch, or a share of them such as 0.5."
    parser.add_argument("--trainer.limit_train_batches", type=int | float | None, help=help)


def trainer_on_first(accelerator: str, devices: Any, *callbacks: Callback) -> Trainer:
    """Return a Trainer that scores on the first of the devices that Lightning would choose."""
    quieten_lightning()
    first = devices[:1] if isinstance(devices, list) else min(abs(devices), 1)
    return _for_scoring({"accelerator": accelerator, "devices": first, "callbacks": [*callbacks]})


def _for_scoring(options: Mapping[str, Any], loggers: Sequence[Logger] = ()) -> Trainer:
    off = dict.fromkeys(("enable_progress_bar", "enable_model_summary", "inference_mode"), False)
    # Lightning refuses to switch checkpointing off beside a user's own Checkpoint callback.
    saves = any(isinstance(callback, Checkpoint) for callback in options["callbacks"])
    return _construct(
        {**options, **off, "enable_checkpointing": saves, "logger": [*loggers] or False}
    )


def _construct(options: Mapping[str, Any]) -> Trainer:
    options = {**options}
    if options["accelerator"] == "auto":  # Lightning would take Apple's GPU, or a TPU
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if options.get("benchmark") is None and not options.get("deterministic"):
        options["benchmark"] = True
    try:
        trainer = Trainer(**options)
        if isinstance(trainer.strategy, DDPStrategy) and trainer.strategy.cluster_environment:
            # Lightning would compare these with SLURM's allocation only once training starts.
            cluster = trainer.strategy.cluster_environment
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise InputError(f"Lightning refuses the --trainer options: {error}") from error
    if (wanted := trainer.num_devices * trainer.num_nodes) != trainer.world_size:
        raise InputError(
            f"The --trainer options ask for {wanted} devices, and the job has "
            f"{counted(trainer.world_size, 'task')}. Each device needs one: set --ntasks-per-node."
        )
    _require_usable(trainer.strategy.root_device)
    return trainer


def _require_usable(device: torch.device) -> None:
    """Try the device, as a driver or a build may not fit the GPU, and Apple's has no float64."""
    with as_input_error(f"Pass --trainer.accelerator cpu, as the device {device} cannot be used"):
        torch.ones(1, dtype=torch.float64, device=device).sum().item()


def _check(options: Mapping[str, Any]) -> None:
    for key, reason in _REFUSED.items():
        if key in options and options[key] not in (TRAINER_DEFAULTS[key], _ALREADY_SO.get(key)):
            raise InputError(f"trainer.{key} has no meaning here: {reason}.")
    if options["max_epochs"] is None:
        raise InputError("trainer.max_epochs is needed: the number of epochs for each task.")
    if str(options["precision"] or "32") not in _PRECISIONS:
        raise InputError(
            f"trainer.precision cannot be {options['precision']}: importance and fusion need "
            "float32 weights. Use 32-true, bf16-mixed or 16-mixed."
        )
    for callback in _listed(options["callbacks"]):
        if isinstance(callback, EarlyStopping | ModelCheckpoint | ProgressBar):
            raise InputError(
                f"trainer.callbacks cannot include {type(callback).__name__}: rp2f trains every "
                "epoch, saves after each and shows progress itself."
            )
    if options["strategy"] not in ("auto", "ddp", "ddp_find_unused_parameters_true"):
        raise InputError("trainer.strategy must be auto or ddp: each process needs whole networks.")


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def quieten_lightning() -> None:
    """Keep Lightning from telling users of rp2f what they cannot act on."""
    for logger in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(logger).setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


def on_one_cpu(settings: Settings) -> Settings:
    """Return a Trainer's settings for checking a run on a machine that lacks its devices."""
    half = str(settings.get("precision")) in ("16", "16-mixed")
    cpu = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}
    return settings | cpu | ({"precision": None} if half else {})
