"""OWM: Zeng et al., "Continual learning of context-dependent processing in neural networks", 2019.

Departures: the authors' network is small, with one head and no BatchNorm. Here every convolution of
the backbone has a projector, each task has a head, and BatchNorm freezes after task 1.
"""

import torch
from torch import Tensor, nn

from rp2f.config.declaration import Positive, Share
from rp2f.data.batches import Batch, Lesson
from rp2f.maths.projection import shrunk_projector
from rp2f.methods.base import Losses, Training
from rp2f.methods.parts.projected import Projected
from rp2f.networks import TensorStore
from rp2f.networks.convolutions import observe_inputs, patches


class OWM(Projected):
    """Keep each gradient orthogonal to all the inputs that its layer has met."""

    name = "owm"
    temporary = ("_mean_inputs",)
    cannot_distribute = "each device would build projectors of its own"

    def __init__(
        self, alpha: Positive = 1.0, alpha_decay: Share = 1e-5, clip: Positive = 10.0
    ) -> None:
        """
        Args:
            alpha: The projectors' ridge at a task's start. A larger one protects less.
            alpha_decay: The factor by which it falls, geometrically, over each task.
            clip: A bound on the norm of the projected gradient.
        """
        super().__init__()
        self.alpha, self.alpha_decay, self.clip = alpha, alpha_decay, clip
        self.projectors = TensorStore()

    def begin_task(self, lesson: Lesson) -> None:
        if not lesson.task:
            sizes = {name: layer.weight[0].numel() for name, layer in self.layers.items()}
            self.projectors.write({n: torch.eye(d).double() for n, d in sizes.items()})
            self.projectors.to(lesson.device)

    def losses(self, batch: Batch, lesson: Lesson) -> Losses:
        def record(name: str, inputs: Tensor) -> None:
            self._mean_inputs[name] = inputs.detach().float().mean(dim=0, keepdim=True)

        self._mean_inputs: dict[str, Tensor] = {}
        with observe_inputs(self.layers, record):
            return super().losses(batch, lesson)

    @torch.no_grad()
    def before_step(self, phase: Training) -> None:
        alpha, projectors = self.alpha * self.alpha_decay**phase.progress, self.projectors.read()
        for name, inputs in self._mean_inputs.items():
            layer, projector = self.layers[name], projectors[name]
            rows = patches(layer, inputs, overlapping=False).double()
            projector.copy_(shrunk_projector(projector, rows, alpha))
            if (gradient := layer.weight.grad) is not None:
                gradient.copy_((gradient.flatten(1) @ projector.float()).view(gradient.shape))
            phase.track({f"free_share/{name}": projector.diagonal().mean()})
        nn.utils.clip_grad_norm_(self.parameters(), self.clip)
