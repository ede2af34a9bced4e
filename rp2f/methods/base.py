"""What the task loop asks of a method."""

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
from rp2f.networks.backbone import Backbone
from rp2f.networks.network import Network

Findings = dict[str, list[float]]  # what a method measured on a task, for `results.json`


class Method(Network):
    """A way of learning tasks in turn."""

    # A method lives for the whole run, and all that it remembers belongs in its `state_dict`.
    # For each lesson of its `plan` the loop calls `grow`, `begin_task`, `phases`, trains each
    # phase and calls `end_task`. A checkpoint is restored by `build` and `grow` alone.

    name = "method"
    revision = 1  # raised when the same settings come to mean other results
    usual_readout = "native"
    needs_unrelated = False  # whether its lessons come with unrelated images
    draws_images = False  # whether it generates or rebuilds them, and so needs them whole
    cannot_learn_more = ""  # why not, if `learn` must refuse it
    cannot_distribute = ""  # why not, if it needs a single device
    compilable = False  # whether the `Compile` callback is known to leave its losses as they are
    records_spectrum = True  # the final features' singular values, which take one more pass
    step_cost = 1.0  # roughly, against training the whole backbone; it only serves a warning
    scenarios: tuple[Scenario, ...] = ("classes",)  # those that it can learn
    label_smoothing = 0.0
    temporary: tuple[str, ...] = ()  # attributes whose tensors are needed within one epoch only
    adds_gradients = False  # whether `before_step` does, so that clipping must follow it

    def load_pretrained(self) -> None:
        for network in self.modules():
            if isinstance(network, Backbone):
                network.load_pretrained()

    def plan(self, tasks: int) -> list[range]:
        """Which tasks' training images each lesson holds."""
        return [range(task, task + 1) for task in range(tasks)]

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        """For the lesson after `task` others, whose classes have these numbers of images."""
        return True

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        """The stretches of training that make up a lesson, in order."""
        return [Training(self, lesson, factory)]

    def trained(self, lesson: Lesson) -> Groups:
        """The modules that `Training` trains, each with its rate or None for the recipe's."""
        return [(self.extractor, None), *((self.heads[task], None) for task in lesson.tasks)]

    def begin_task(self, lesson: Lesson) -> None:
        """Called on the device, before a lesson's first epoch."""

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """The terms whose sum is minimised."""
        logits = self.heads(self.extractor(batch.images), lesson.tasks)
        return {"cross_entropy": self.cross_entropy(logits, batch.labels)}

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """With the run's label smoothing."""
        return F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)

    def before_step(self, phase: "Training") -> None:
        """May change the gradients, which are unscaled and averaged over the processes."""

    def after_batch(self, batch: Batch, lesson: Lesson) -> None:
        """Called for every batch, also where several make one step."""

    def after_step(self, phase: "Training", batch: Batch) -> None:
        """Called when the optimiser has moved the weights."""

    def end_task(self, lesson: Lesson) -> Findings | None:
        """Called on the device, after a lesson's last epoch and before it is scored."""
        return None


class Training(Phase):
    """A lesson's main phase, which is all that the method's own hooks say."""

    method: Method
    progress = 0.0  # from 0 at its first step towards 1
    _stepped = False

    def __init__(self, method: Method, lesson: Lesson, factory: OptimizerFactory) -> None:
        losses = partial(method.losses, lesson=lesson)
        super().__init__(method, lesson, factory, losses=losses, groups=method.trained(lesson))

    @property
    def rate(self) -> float:
        """The first group's learning rate."""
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
