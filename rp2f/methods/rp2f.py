"""RP2F: Sun et al., "Incremental Learning via Robust Parameter Posterior Fusion", ACM MM 2024.

Equation numbers are the paper's. Where it is silent we follow the authors' code, except that they
score with BatchNorm in training mode. We recompute the statistics after fusion instead, so that
each image is predicted by itself.

`RP2F` holds what is remembered from task to task. `FourSteps` is an epoch of the paper's algorithm.
"""

import math
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.declaration import IMMUTABLE, BatchSize, Count, NonNegative, Positive, Share
from rp2f.config.options import EVERY_SCENARIO
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.fusion import fuse, new_shares
from rp2f.maths.losses import robustness_prior
from rp2f.methods.base import Groups, Losses, Method, OptimizerFactory, Phase, Training
from rp2f.methods.parts.importance import Importance
from rp2f.methods.phase import Alternating
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.normalisation import normaliser_weights
from rp2f.networks.statistics import recompute_statistics


class RP2F(Method):
    """Train a learner on the new task alone, then fuse it with the old weights by importance."""

    revision = 2
    default_readout = "fitted"
    compilable = True

    def __init__(
        self,
        name: str = "rp2f",
        order: Literal["task", "epoch", "batch"] = "epoch",
        prior_weight: NonNegative = 1e-5,
        head_lr: Positive | None = None,
        head_share: Share = 0.25,
        importance: Importance = Importance(),  # noqa: B008 (jsonargparse reads its defaults here)
        warm_head: bool = True,
        probe_images: BatchSize = 1000,
        fusion: Annotated[bool, IMMUTABLE] = True,
        period: Count = 10,
    ) -> None:
        """
        Args:
            name: What the results call this method.
            order: `epoch` is the paper's four steps per epoch. `batch` is its authors' code: head,
                fusion and learner on every batch, and importance after every epoch. `task` trains
                learner and head together, and fuses once.
            prior_weight: The robustness prior's lambda at 512 features. It is rescaled to have the
                same effect at other widths.
            head_lr: The head's learning rate. Null uses the optimizer's.
            head_share: The share of an epoch's batches that step 4 takes, in the `epoch` order.
            importance: How importance is estimated.
            warm_head: Train a new head for one epoch on the old features first.
            probe_images: How many of a task's images measure the fused BatchNorm statistics.
            fusion: False trains every task as the first: fine-tuning with the prior.
            period: In a stream, the extractor takes the fused weights after this many windows.
        """
        super().__init__()
        self.name, self.order, self.fusion = name, order, fusion
        self.prior_weight, self.importance = prior_weight, importance
        self.head_lr, self.head_share, self.warm_head = head_lr, head_share, warm_head
        self.probe_images, self.period = probe_images, period
        self.scenarios = EVERY_SCENARIO if order != "batch" else ("classes", "domains")
        self.running = TensorStore()  # a stream's fused weights
        self.old_state = TensorStore()  # the extractor before this task; empty between tasks
        self.old_importance, self.new_importance = TensorStore(), TensorStore()

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)  # the fused network
        self.learner = deepcopy(backbone)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        if lesson.streams:
            return [(Window if self.fusion else Unfused)(self, lesson, factory)]
        warms = self.warm_head and lesson.earlier
        warm = [self.head_phase(lesson, factory, "warm-up")] if warms else []
        if not (self.fusion and lesson.earlier):
            return [*warm, Unfused(self, lesson, factory)]
        if self.order == "task":
            last = self.head_phase(lesson, factory, "head")
            return [*warm, FusedOnce(self, lesson, factory), last]
        return [*warm, (FourSteps if self.order == "epoch" else PerBatch)(self, lesson, factory)]

    def head_phase(self, lesson: Lesson, factory: OptimizerFactory, name: str) -> Phase:
        """Train only the new head, for an epoch. A warm-up spares the learner a random head."""
        losses, own = partial(self.head_losses, lesson=lesson), factory.unscheduled()
        groups = [(self.heads[lesson.task], self.head_lr)]
        return Phase(self, lesson, own, losses=losses, groups=groups, name=name, epochs=1)

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.learner, None), (self.heads[lesson.task], self.head_lr)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.earlier:
            self.old_state.write(self.extractor.state_dict())

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """Return the learner's objective: Eq. 19, or Eq. 20 if the head is fixed."""
        features, head = self.learner(batch.images), self.heads[lesson.task]
        labels = batch.labels
        if lesson.streams:  # as in a task, only the classes in the batch compete
            present, labels = labels.unique(return_inverse=True)
            logits = head(features)[:, present]
        elif self.fusion and lesson.earlier and self.order != "task":
            logits = F.linear(features, head.weight.detach(), head.bias.detach())
        else:
            logits = head(features)
        losses = {"cross_entropy": self.cross_entropy(logits, labels)}
        if self.prior_weight:
            weight = self.prior_weight * (511 / (self.learner.features - 1)) ** 2
            losses["prior"] = weight * robustness_prior(features)
        return losses

    def head_losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """Return the cross-entropy on the fused features. Its gradient reaches only the head."""
        with torch.no_grad():
            features = self.extractor(batch.images)
        return {"head": self.cross_entropy(self.heads[lesson.task](features), batch.labels)}

    def estimate_importance(self, lesson: Lesson) -> None:
        """Estimate the new task's importance at the learner's weights (Eq. 13)."""
        head = self.heads[lesson.task]
        self.new_importance.write(self.importance.estimate(self.learner, head, lesson))

    def shares(self) -> dict[str, Tensor]:
        """Return the learner's share in each fused weight; empty until importance is estimated."""
        return new_shares(self.old_importance.read(), self.new_importance.read())

    def end_task(self, lesson: Lesson) -> None:
        if self.fusion and not (lesson.earlier or lesson.streams):
            self.estimate_importance(lesson)
        self.old_importance.accumulate(self.new_importance.read())
        if not (lesson.streams and self.fusion):
            recompute_statistics(self.extractor, lesson.sample(self.probe_images)[0])
        self.old_state.write({})
        self.new_importance.write({})


class Unfused(Training):
    """Train learner and head together, as on the first task. The extractor becomes a copy."""

    method: RP2F

    def on_train_epoch_end(self) -> None:
        self.method.extractor.load_state_dict(self.method.learner.state_dict())


class Fusing(Training):
    """Steps 2 and 3, which every order of the steps shares."""

    method: RP2F

    def hessian_step(self) -> None:
        """Step 2: estimate the importance at the learner's weights (Eq. 13)."""
        self.method.estimate_importance(self.lesson)
        self.shares = self.method.shares()
        averaged = normaliser_weights(self.method.learner)
        self.track({f"fusion/{n}": s.mean() for n, s in self.shares.items() if n not in averaged})

    @torch.no_grad()
    def fusion_step(self) -> None:
        """Step 3: average the old weights and the learner's by their importance (Eq. 11)."""
        old, learnt = self.method.old_state.read(), dict(self.method.learner.named_parameters())
        weights = dict(self.method.extractor.named_parameters())
        for name, fused in fuse(old, learnt, self.shares).items():
            weights[name].copy_(fused)


class FourSteps(Alternating, Fusing):
    """Every epoch trains the learner, estimates the Hessian, fuses, and trains the head."""

    def training_step(self, batch: Batch) -> None:
        self.extractor_step(batch)  # 1

    def on_train_epoch_end(self) -> None:
        self.hessian_step()  # 2
        self.fusion_step()  # 3
        batches = math.ceil(self.method.head_share * self.trainer.num_training_batches)
        for count, batch in enumerate(islice(self.lesson, batches), start=1):
            self.classifier_step(batch, last=count == batches)  # 4

    def extractor_step(self, batch: Batch) -> None:
        """Step 1: train the learner through the fixed head (Eq. 20)."""
        self.descend(self.losses(batch), group=0)

    def classifier_step(self, batch: Batch, last: bool | None = None) -> None:
        """Step 4: train the head on the fused features."""
        with self.trainer.precision_plugin.forward_context():
            losses = self.method.head_losses(batch, self.lesson)
        self.descend(losses, group=1, last=last)


class PerBatch(FourSteps):
    """The authors' order. A task's first epoch has no importance yet, so it fuses nothing."""

    def on_train_start(self) -> None:
        self.shares = self.method.shares()

    def training_step(self, batch: Batch) -> None:
        self.classifier_step(batch)
        self.fusion_step()
        self.extractor_step(batch)

    def on_train_epoch_end(self) -> None:
        self.hessian_step()


class FusedOnce(Fusing):
    """Train learner and head together, then take steps 2 and 3 once. Step 4 is the next phase."""

    def on_train_epoch_end(self) -> None:
        if self.current_epoch + 1 == self.trainer.max_epochs:
            self.hessian_step()
            self.fusion_step()


class Window(Training):
    """RP2F in a stream, which its paper leaves to future work.

    The learner trains on, and every window is fused into a running mean of its weights.
    The extractor takes that mean every `period` windows, as each change needs a new drift map.
    """

    method: RP2F

    def on_train_epoch_end(self) -> None:
        method, lesson = self.method, self.lesson
        method.estimate_importance(lesson)
        with torch.no_grad():
            weights = dict[str, Tensor](method.learner.named_parameters())
            if lesson.earlier:
                weights = fuse(method.running.read(), weights, method.shares())
            method.running.write(weights)
        if not lesson.earlier or lesson.number % method.period == 0:
            method.extractor.load_state_dict(method.running.read(), strict=False)
            recompute_statistics(method.extractor, lesson.sample(method.probe_images)[0])
