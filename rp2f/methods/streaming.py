"""RP2F without task boundaries, which its paper leaves to future work."""

from typing import TYPE_CHECKING

import torch

from rp2f.maths.fusion import fuse
from rp2f.methods.base import Training
from rp2f.networks.statistics import recompute_statistics

if TYPE_CHECKING:
    from rp2f.methods.rp2f import RP2F


class Window(Training):
    """The learner trains on, and every window is fused into a running mean of its weights.

    The extractor takes that mean only now and then, as each change costs the read-out a drift map.
    """

    method: "RP2F"

    def on_train_epoch_end(self) -> None:
        method, lesson = self.method, self.lesson
        method.estimate_importance(lesson)
        with torch.no_grad():
            weights = dict[str, torch.Tensor](method.learner.named_parameters())
            if lesson.earlier:
                weights = fuse(method.running.read(), weights, method.shares())
            method.running.write(weights)
        if not lesson.earlier or lesson.number % method.period == 0:
            method.extractor.load_state_dict(method.running.read(), strict=False)
            recompute_statistics(method.extractor, lesson.sample(method.probe_images)[0])
