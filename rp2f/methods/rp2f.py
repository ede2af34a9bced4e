"""RP2F: Sun et al., "Incremental Learning via Robust Parameter Posterior Fusion", ACM MM 2024.

Equation numbers are the paper's. Where it is silent we follow the authors' code, except that they
score with BatchNorm in training mode. We recompute the statistics after fusion instead, so that
each image is predicted by itself.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from itertools import islice
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from rp2f.data.batches import Batch, Lesson
from rp2f.errors import require_range
from rp2f.maths.fusion import fuse, new_shares
from rp2f.maths.losses import robustness_prior
from rp2f.methods.base import Method
from rp2f.methods.parts.alignment import drift_map, realign_heads
from rp2f.methods.parts.features import Features
from rp2f.methods.parts.gaussian_head import GaussianHead
from rp2f.methods.parts.heads import L2, head_losses, head_warmup, solve_head
from rp2f.methods.parts.importance import Importance
from rp2f.methods.parts.statistics import blend_statistics, move_statistics, recompute_statistics
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Recipe
from rp2f.networks.backbone import Backbone, Wide
from rp2f.networks.heads import Heads
from rp2f.networks.normalisation import normaliser_weights, running_statistics
from rp2f.networks.store import TaskStores, TensorStore


class RP2F(Method):
    """Train a learner on the new task alone, then fuse it with the old weights by importance."""

    revision = 2
    lasting_options = (
        *("move_statistics", "wide_features", "gaussian_head", "fusion"),
        *("importance.estimator", "importance.shift", "importance.floor"),  # they set its scale
    )
    compilable = True

    def __init__(
        self,
        name: str = "rp2f",
        order: Literal["epoch", "batch"] = "epoch",
        prior_weight: float = 1e-5,
        head_lr: float | None = None,
        head_share: float = 0.25,
        importance: Importance = Importance(),  # noqa: B008 (jsonargparse reads its defaults here)
        warm_head: bool = True,
        solve_head: bool | float = 1e-3,
        move_statistics: bool | Literal["shared"] = "shared",
        realign_heads: bool = True,
        wide_features: Wide = "fine",
        gaussian_head: bool = True,
        probe_images: int = 1000,
        fusion: bool = True,
    ) -> None:
        """
        Args:
            name: What the results call this method.
            order: `epoch` is the paper's four steps per epoch. `batch` is its authors' code: head,
                fusion and learner on every batch, and importance after every epoch.
            prior_weight: The robustness prior's lambda at 512 features. It is rescaled to have the
                same effect at other widths.
            head_lr: The head's learning rate. Null uses the optimizer's.
            head_share: The share of an epoch's batches that step 4 takes, in the `epoch` order.
            importance: How importance is estimated.
            warm_head: Addition A. Train a new head for one epoch on the old features first.
            solve_head: Addition B. Fit the head to convergence at the task's end, with this L2
                weight. True means 1e-4.
            move_statistics: Addition C. Move the old BatchNorm statistics as the weights change.
                `shared` keeps their mean over the tasks, and true a set for each task.
            realign_heads: Addition D. Correct the old heads for the features' drift.
            wide_features: Addition E. Give B, D and F the backbone's inner features as well.
                `fine` gives more of them than true does.
            gaussian_head: Addition F. Choose among all classes by their stored statistics, not by
                the tasks' heads side by side.
            probe_images: How many of the current task's images measure statistics.
            fusion: False trains every task as the first: fine-tuning with the prior and A to F.
        """
        super().__init__()
        require_range("method.prior_weight", prior_weight, at_least=0)
        require_range("method.probe_images", probe_images, at_least=2)
        require_range("method.head_share", head_share, above=0, at_most=1)
        require_range("method.solve_head", solve_head, at_least=0)
        if head_lr is not None:
            require_range("method.head_lr", head_lr, above=0)
        self.name = name
        self.order = order
        self.prior_weight = prior_weight
        self.head_lr = head_lr
        self.head_share = head_share
        self.importance = importance
        self.warm_head = warm_head
        self.solve_head = solve_head
        self.move_statistics = move_statistics
        self.realign_heads = realign_heads
        self.wide_features = wide_features
        self.gaussian_head = gaussian_head
        self.probe_images = probe_images
        self.fusion = fusion

    def build(self, backbone: Backbone) -> None:
        self.extractor = backbone  # the fused network, the one that predicts
        self.heads = Heads(backbone.features, backbone.appended(self.wide_features))
        self.gaussians = GaussianHead()
        self.learner = deepcopy(backbone)
        self.old_state = TensorStore()  # the extractor before this task; empty between tasks
        self.old_importance = TensorStore()
        self.new_importance = TensorStore()
        self.statistics = TaskStores()

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.statistics.add_task()

    def phases(self, lesson: Lesson, recipe: Recipe) -> list[Phase]:
        if lesson.task == 0:
            return [Unfused(self, lesson, recipe)]
        fused = FourSteps if self.order == "epoch" else PerBatch
        main = (fused if self.fusion else Unfused)(self, lesson, recipe)
        return [head_warmup(self, lesson, recipe, self.head_lr), main] if self.warm_head else [main]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.task > 0:
            self.old_state.write(self.extractor.state_dict())

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """The learner's objective (Eq. 19 and 20)."""
        features = self.learner(batch.images)
        head = self.heads[lesson.task]
        logits = head.held(features) if self.fusion and lesson.task > 0 else head(features)
        losses = {"cross_entropy": F.cross_entropy(logits, batch.labels)}
        if self.prior_weight:
            weight = self.prior_weight * (511 / (self.learner.features - 1)) ** 2
            losses["prior"] = weight * robustness_prior(features)
        return losses

    def estimate_importance(self, lesson: Lesson) -> None:
        """Eq. 13, at the learner's weights."""
        head = self.heads[lesson.task]
        self.new_importance.write(self.importance.estimate(self.learner, head, lesson))

    def shares(self) -> dict[str, Tensor]:
        """The learner's share in each fused weight; empty before this task has an importance."""
        return new_shares(self.old_importance.read(), self.new_importance.read())

    @torch.no_grad()
    def fuse(self, shares: dict[str, Tensor]) -> None:
        """Eq. 11."""
        weights = dict(self.extractor.named_parameters())
        learnt = dict(self.learner.named_parameters())
        for name, fused in fuse(self.old_state.read(), learnt, shares).items():
            weights[name].copy_(fused)

    def end_task(self, lesson: Lesson) -> None:
        if self.fusion and lesson.task == 0:
            self.estimate_importance(lesson)
        self.old_importance.accumulate(self.new_importance.read())

        probe = lesson.sample(self.probe_images)
        recompute_statistics(self.extractor, probe[0])
        if self.move_statistics:
            self._move_statistics(lesson.task, probe)
        if self.solve_head or self.gaussian_head or (self._realigns_together and lesson.task > 0):
            self._fit_heads(lesson)

        self.old_state.write({})
        self.new_importance.write({})

    def forward(self, images: Tensor) -> Tensor:
        """One pass, under the extractor's own statistics."""
        return self._among_all(self._features(images, {}))

    def both_logits(self, images: Tensor, task: int) -> tuple[Tensor, Tensor]:
        """Task-IL is Eq. 21, under the task's own statistics if it has any."""
        newest, statistics = self._features(images, {}), self.statistics[task].read()
        own = self._features(images, statistics) if statistics else newest
        return self._among_all(newest), self.heads[task](own)

    def _among_all(self, features: Tensor) -> Tensor:
        return self.gaussians(features) if self.gaussians.fitted else self.heads(features)

    def _features(self, images: Tensor, statistics: dict[str, Tensor]) -> Tensor:
        # In the middle of a task, the finished tasks' heads and statistics still fit `old_state`.
        state = self.old_state.read() | statistics
        return self.extractor.under(state, images, wide=self.wide_features)

    @property
    def _statistics_per_task(self) -> bool:
        return self.move_statistics is True

    @property
    def _realigns_together(self) -> bool:
        return self.realign_heads and not self._statistics_per_task

    def _move_statistics(self, task: int, probe: Sequence[Tensor]) -> None:
        if self._statistics_per_task:
            self.statistics[task].write(running_statistics(self.extractor))
            for old_task in range(task):
                self._follow_own_drift(old_task, probe)
        elif task > 0:
            blend_statistics(self.extractor, self.old_state.read(), probe[0], 1 / (task + 1))

    def _fit_heads(self, lesson: Lesson) -> None:
        features = Features.of(self.extractor, lesson, wide=self.wide_features)
        new = features.under({})
        if self.solve_head:
            l2 = L2 if self.solve_head is True else self.solve_head
            solve_head(self.heads[lesson.task], new, features.labels, l2)
        if lesson.task > 0:
            self._follow_drift(features, new)
        if self.gaussian_head:
            self.gaussians.add(new, features.labels, lesson.classes, lesson.device)

    def _follow_drift(self, features: Features, new: Tensor) -> None:
        """One pass under the old weights serves all that was fitted under shared statistics."""
        if self._realigns_together or self.gaussians.fitted:
            lesson, old = features.lesson, features.under(self.old_state.read())
            if self._realigns_together:
                heads = (self.heads[task] for task in range(lesson.task))
                realign_heads(heads, drift_map(new, old, lesson.classes))
            if self.gaussians.fitted:
                self.gaussians.follow(drift_map(old, new, lesson.classes))

    def _follow_own_drift(self, task: int, probe: Sequence[Tensor]) -> None:
        statistics = self.statistics[task]
        moved, old, new = move_statistics(
            self.extractor, self.old_state.read(), statistics.read(), probe, wide=self.wide_features
        )
        statistics.write(moved)
        if self.realign_heads:
            realign_heads([self.heads[task]], drift_map(new, old, self.heads[-1].out_features))


class _LearnerPhase(Phase):
    method: RP2F

    def __init__(self, method: RP2F, lesson: Lesson, recipe: Recipe) -> None:
        groups = [(method.learner, None), (method.heads[lesson.task], method.head_lr)]
        losses = partial(method.losses, lesson=lesson)
        super().__init__(method, lesson, recipe, losses=losses, groups=groups)


class Unfused(_LearnerPhase):
    """Eq. 19, for the first task: learner and head train together, and the extractor is a copy."""

    def on_train_epoch_end(self) -> None:
        self.method.extractor.load_state_dict(self.method.learner.state_dict())


class FourSteps(_LearnerPhase):
    """Eq. 20: every epoch trains the extractor, estimates the Hessian, fuses, trains the head."""

    def __init__(self, method: RP2F, lesson: Lesson, recipe: Recipe) -> None:
        super().__init__(method, lesson, recipe)
        self.automatic_optimization = False

    def configure_optimizers(self) -> Sequence[Optimizer]:
        return [self.recipe.optimizer([group]) for group in self.groups]

    def training_step(self, batch: Batch) -> None:
        self.extractor_step(batch)  # 1

    def on_train_epoch_end(self) -> None:
        self.hessian_step()  # 2
        self.method.fuse(self.shares)  # 3
        batches = math.ceil(self.method.head_share * self.trainer.num_training_batches)
        for batch in islice(self.lesson, batches):
            self.classifier_step(batch)  # 4

    def extractor_step(self, batch: Batch) -> None:
        self._descend(self.losses(batch), optimizer=0)

    def hessian_step(self) -> None:
        self.method.estimate_importance(self.lesson)
        self.shares = self.method.shares()
        averaged = normaliser_weights(self.method.learner)
        self.track({f"fusion/{n}": s.mean() for n, s in self.shares.items() if n not in averaged})

    def classifier_step(self, batch: Batch) -> None:
        with self.trainer.precision_plugin.forward_context():
            losses = head_losses(self.method.extractor, self.method.heads[self.lesson.task], batch)
        self._descend(losses, optimizer=1)

    def _descend(self, losses: Losses, optimizer: int) -> None:
        optimizers = self.optimizers()
        assert isinstance(optimizers, list)
        if (total := self.total(losses)).requires_grad:  # a backbone may freeze all of itself
            self.manual_backward(total)
            optimizers[optimizer].step()
            optimizers[optimizer].zero_grad()


class PerBatch(FourSteps):
    """The order of the authors' code. In a task's first epoch there is nothing to fuse by yet."""

    def on_train_start(self) -> None:
        self.shares = self.method.shares()

    def training_step(self, batch: Batch) -> None:
        self.classifier_step(batch)
        self.method.fuse(self.shares)
        self.extractor_step(batch)

    def on_train_epoch_end(self) -> None:
        self.hessian_step()
