"""The orders in which RP2F takes its steps: 1 learner, 2 Hessian, 3 fusion and 4 head."""

import math
from itertools import islice
from typing import TYPE_CHECKING

import torch

from rp2f.data.batches import Batch
from rp2f.maths.fusion import fuse
from rp2f.methods.base import Training
from rp2f.methods.parts.heads import head_losses
from rp2f.methods.phase import Alternating
from rp2f.networks.normalisation import normaliser_weights

if TYPE_CHECKING:
    from rp2f.methods.rp2f import RP2F


class Unfused(Training):
    """The first task: learner and head train together, and the extractor is a copy."""

    method: "RP2F"

    def on_train_epoch_end(self) -> None:
        self.method.extractor.load_state_dict(self.method.learner.state_dict())


class Fusing(Training):
    method: "RP2F"

    def hessian_step(self) -> None:
        self.method.estimate_importance(self.lesson)
        self.shares = self.method.shares()
        averaged = normaliser_weights(self.method.learner)
        self.track({f"fusion/{n}": s.mean() for n, s in self.shares.items() if n not in averaged})

    @torch.no_grad()
    def fusion_step(self) -> None:
        """Eq. 11."""
        old, learnt = self.method.old_state.read(), dict(self.method.learner.named_parameters())
        weights = dict(self.method.extractor.named_parameters())
        for name, fused in fuse(old, learnt, self.shares).items():
            weights[name].copy_(fused)


class FusedOnce(Fusing):
    """Learner and head train together. Steps 2 and 3 follow the last epoch, and 4 is a phase."""

    def on_train_epoch_end(self) -> None:
        if self.current_epoch + 1 == self.trainer.max_epochs:
            self.hessian_step()
            self.fusion_step()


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
        self.descend(self.losses(batch), group=0)

    def classifier_step(self, batch: Batch, last: bool | None = None) -> None:
        with self.trainer.precision_plugin.forward_context():
            losses = head_losses(self.method, self.method.heads[self.lesson.task], batch)
        self.descend(losses, group=1, last=last)


class PerBatch(FourSteps):
    """The order of the authors' code. In a task's first epoch there is nothing to fuse by yet."""

    def on_train_start(self) -> None:
        self.shares = self.method.shares()

    def training_step(self, batch: Batch) -> None:
        self.classifier_step(batch)
        self.fusion_step()
        self.extractor_step(batch)

    def on_train_epoch_end(self) -> None:
        self.hessian_step()
