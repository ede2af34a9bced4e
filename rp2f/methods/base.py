"""The base class of all methods, with the types that its hooks take and return."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from rp2f.config.options import Scenario
from rp2f.data.batches import Batch, Lesson
from rp2f.methods.optimizers import Groups, OptimizerFactory
from rp2f.methods.phase import Losses, Phase
from rp2f.networks import Backbone
from rp2f.networks.network import Network

__all__ = ["Findings", "Groups", "Losses", "Method", "OptimizerFactory", "Phase", "Training"]

Findings = dict[str, list[float]]  # what a method measured on a task, for `results.json`


class Method(Network):
    """A continual-learning method. All that it remembers must be in its `state_dict`.

    For each lesson of its `plan` the task loop calls `grow`, `begin_task` and `phases`, trains each
    phase, and calls `end_task`. A checkpoint is restored by `build` and `grow` alone.
    """

    name = "method"
    revision = 1  # increase it when the same settings start to give other results
    default_readout = "native"
    needs_unrelated = False  # whether it needs the images of `data.unrelated`
    generates_images = (
        False  # whether it generates or reconstructs images, and so needs them uncropped
    )
    cannot_learn_more = ""  # the reason, if `learn` must refuse this method
    cannot_distribute = ""  # the reason, if it needs a single device
    compilable = False  # whether the `Compile` callback is known to leave its losses as they are
    records_spectrum = True  # whether one more pass records the final features' singular values
    step_cost = 1.0  # a step's time relative to training the whole backbone; only for a warning
    scenarios: tuple[Scenario, ...] = ("classes",)  # the scenarios that it supports
    label_smoothing = 0.0
    temporary: tuple[str, ...] = ()  # attributes whose tensors are needed within one epoch only
    adds_gradients = False  # whether `before_step` adds to the gradients, so clipping must follow

    def load_pretrained(self) -> None:
        for network in self.modules():
            if isinstance(network, Backbone):
                network.load_pretrained()

    def plan(self, tasks: int) -> list[range]:
        """Return, for each lesson, the tasks whose training images it holds."""
        return [range(task, task + 1) for task in range(tasks)]

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        """Whether lesson `task` changes the extractor. `counts` has its images per class."""
        return True

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        """Return the lesson's training phases, in order."""
        return [Training(self, lesson, factory)]

    def trained(self, lesson: Lesson) -> Groups:
        """Return the modules to train, each with its learning rate or None for the run's."""
        return [(self.extractor, None), *((self.heads[task], None) for task in lesson.tasks)]

    def begin_task(self, lesson: Lesson) -> None:
        """Called on the device, before a lesson's first epoch."""

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """Return the named loss terms, whose sum is minimised."""
        logits = self.heads(self.extractor(batch.images), lesson.tasks)
        return {"cross_entropy": self.cross_entropy(logits, batch.labels)}

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy with the run's label smoothing."""
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)

    def before_step(self, phase: "Training") -> None:
        """Change the gradients if needed. They are unscaled and averaged over the processes."""

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        """Called after every batch, even if several batches accumulate into one step."""

    def after_step(self, phase: "Training", batch: Batch) -> None:
        """Called after the optimiser has updated the weights."""

    def end_task(self, lesson: Lesson) -> Findings | None:
        """Called on the device, after a lesson's last epoch and before it is scored."""
        return None


class Training(Phase):
    """A lesson's main phase. It minimises the method's `losses` and calls its step hooks."""

    method: Method
    progress = 0.0  # the fraction of the phase that is done
    _stepped = False

    def __init__(self, method: Method, lesson: Lesson, factory: OptimizerFactory) -> None:
        losses = partial(method.losses, lesson=lesson)
        super().__init__(method, lesson, factory, losses=losses, groups=method.trained(lesson))

    @property
    def rate(self) -> float:
        """The current learning rate of the first parameter group."""
        return self.trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        assert self.trainer.max_epochs is not None
        epochs = self.current_epoch + batch_idx / self.trainer.num_training_batches
        self.progress = epochs / self.trainer.max_epochs

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self._stepped = True
        if self.method.adds_gradients:
            self.method.before_step(self)
            self.clip(optimizer)
        else:  # clipping by value would undo a projection
            self.clip(optimizer)
            self.method.before_step(self)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.method.after_batch(batch, self.lesson)
        if self._stepped:
            self.method.after_step(self, batch)
        self._stepped = False
