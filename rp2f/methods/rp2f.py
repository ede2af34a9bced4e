"""RP2F: Sun et al., "Incremental Learning via Robust Parameter Posterior Fusion", ACM MM 2024.

Equation numbers are the paper's. Where it is silent we follow the authors' code, except that they
score with BatchNorm in training mode. We recompute the statistics after fusion instead, so that
each image is predicted by itself.
"""

from copy import deepcopy
from typing import Annotated, Literal

from torch import Tensor
from torch.nn import functional as F

from rp2f.data.batches import Batch, Lesson
from rp2f.maths.fusion import new_shares
from rp2f.maths.losses import robustness_prior
from rp2f.methods.base import Method
from rp2f.methods.orders import FourSteps, FusedOnce, PerBatch, Unfused
from rp2f.methods.parts.heads import head_alone
from rp2f.methods.parts.importance import Importance
from rp2f.methods.phase import Losses, Phase
from rp2f.methods.recipe import Groups, Recipe
from rp2f.methods.streaming import Window
from rp2f.networks.backbone import Backbone
from rp2f.networks.statistics import recompute_statistics
from rp2f.networks.store import TensorStore
from rp2f.options.data import EVERY_SCENARIO
from rp2f.options.declaration import LASTING, BatchSize, Count, NonNegative, Positive, Share


class RP2F(Method):
    """Train a learner on the new task alone, then fuse it with the old weights by importance."""

    revision = 2
    usual_readout = "fitted"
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
        fusion: Annotated[bool, LASTING] = True,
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

    def phases(self, lesson: Lesson, recipe: Recipe) -> list[Phase]:
        if lesson.streams:
            return [(Window if self.fusion else Unfused)(self, lesson, recipe)]
        warms = self.warm_head and lesson.earlier
        warm = [head_alone(self, lesson, recipe, self.head_lr)] if warms else []
        if not (self.fusion and lesson.earlier):
            return [*warm, Unfused(self, lesson, recipe)]
        if self.order == "task":
            last = head_alone(self, lesson, recipe, self.head_lr, "head")
            return [*warm, FusedOnce(self, lesson, recipe), last]
        return [*warm, (FourSteps if self.order == "epoch" else PerBatch)(self, lesson, recipe)]

    def trained(self, lesson: Lesson) -> Groups:
        return [(self.learner, None), (self.heads[lesson.task], self.head_lr)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.earlier:
            self.old_state.write(self.extractor.state_dict())

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        """The learner's objective: Eq. 19, or through a fixed head Eq. 20."""
        features, head = self.learner(batch.images), self.heads[lesson.task]
        labels = batch.labels
        if lesson.streams:  # as in a task, only the classes at hand compete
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

    def estimate_importance(self, lesson: Lesson) -> None:
        """Eq. 13, at the learner's weights."""
        head = self.heads[lesson.task]
        self.new_importance.write(self.importance.estimate(self.learner, head, lesson))

    def shares(self) -> dict[str, Tensor]:
        """The learner's share in each fused weight; empty before this task has an importance."""
        return new_shares(self.old_importance.read(), self.new_importance.read())

    def end_task(self, lesson: Lesson) -> None:
        if self.fusion and not (lesson.earlier or lesson.streams):
            self.estimate_importance(lesson)
        self.old_importance.accumulate(self.new_importance.read())
        if not (lesson.streams and self.fusion):
            recompute_statistics(self.extractor, lesson.sample(self.probe_images)[0])
        self.old_state.write({})
        self.new_importance.write({})
