"""CoFiMA: Marouf et al., "Weighted Ensemble Models Are Strong Continual Learners", ECCV 2024.

Departures: only the extractor is fused, and the Fisher information is that of the task's own
softmax. The heads are aligned as in SLCA (Zhang et al., 2023), as the authors do.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.config.declaration import Count, Positive, Probability
from rp2f.data.batches import Lesson
from rp2f.data.features import LessonFeatures
from rp2f.errors import InputError
from rp2f.maths.fusion import fuse, new_shares
from rp2f.methods.base import Groups, Method, OptimizerFactory, Phase
from rp2f.networks import Backbone, TensorStore
from rp2f.networks.network import Heads
from rp2f.networks.normalisation import eval_mode

_MOMENTUM, _WEIGHT_DECAY = 0.9, 5e-4
_MAX_FISHER = 1e-4
_MAX_COVARIANCE_ENTRIES = 2**31
_SAMPLES, _TEMPERATURE = 256, 0.1  # of the alignment


class CoFiMA(Method):
    """Fine-tune slowly, fuse with the last weights by Fisher information, and align the heads."""

    name = "cofima"

    def __init__(
        self,
        new_weight: Probability = 0.4,
        lr: Positive = 1e-4,
        head_lr: Positive = 0.01,
        alignment_epochs: Count = 3,
    ) -> None:
        """
        Args:
            new_weight: The paper's lambda, which weighs the new task's Fisher information.
            lr: The extractor's learning rate.
            head_lr: The heads' learning rate, in training and in the alignment.
            alignment_epochs: Epochs of head alignment, each on 256 sampled features per class.
        """
        super().__init__()
        self.new_weight, self.lr, self.head_lr = new_weight, lr, head_lr
        self.alignment_epochs = alignment_epochs
        self.old_weights = TensorStore()  # empty between tasks
        self.fisher, self.gaussians = TensorStore(), TensorStore()

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.aligned = Heads(backbone.features)  # they predict, and start from `heads` every time

    def check(self, classes: int, image_size: tuple[int, int]) -> None:
        if classes * self.extractor.features**2 > _MAX_COVARIANCE_ENTRIES:
            raise InputError(f"cofima's {classes:,} covariances would take over 8 GiB.")

    def add_task(self, classes: int) -> None:
        super().add_task(classes)
        self.aligned.add(classes)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        own = replace(factory, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY)
        return super().phases(lesson, own)

    def trained(self, lesson: Lesson) -> Groups:
        rate = self.lr if lesson.task or self.extractor.pretrained else None
        return [(self.extractor, rate), (self.heads[lesson.task], self.head_lr)]

    def begin_task(self, lesson: Lesson) -> None:
        if lesson.task:
            self.old_weights.write(dict(self.extractor.named_parameters()))

    @torch.no_grad()
    def end_task(self, lesson: Lesson) -> None:
        weights, fisher = dict(self.extractor.named_parameters()), self._measured_fisher(lesson)
        if lesson.task:
            old = {name: (1 - self.new_weight) * f for name, f in self.fisher.read().items()}
            shares = new_shares(old, {name: self.new_weight * f for name, f in fisher.items()})
            for name, fused in fuse(self.old_weights.read(), weights, shares).items():
                weights[name].copy_(fused)
        self.fisher.write(fisher)
        self.old_weights.write({})
        self._add_gaussians(lesson)
        self.aligned.load_state_dict(self.heads.state_dict())
        if lesson.task:
            self._align()

    def forward(self, images: Tensor) -> Tensor:
        return self.aligned(self.extractor(images))

    @torch.enable_grad()
    def _measured_fisher(self, lesson: Lesson) -> dict[str, Tensor]:
        """Return the square of each batch's gradient, averaged over the batches."""
        leaves = {n: w.detach().requires_grad_() for n, w in self.extractor.named_parameters()}
        squares, batches = {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}, 0
        with eval_mode(self.extractor):
            for images, labels, _ in lesson.augmented(lesson.batch_size):
                logits = self.heads[lesson.task](self.extractor.forward_with(leaves, images))
                loss, batches = F.cross_entropy(logits, labels), batches + 1
                parts = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
                for total, part in zip(squares.values(), parts, strict=True):
                    total += part.square()
        return {name: (total / batches).clamp(max=_MAX_FISHER) for name, total in squares.items()}

    def _add_gaussians(self, lesson: Lesson) -> None:
        sample = LessonFeatures.of(self.extractor, lesson)
        features = sample.extracted()
        floor = 1e-4 * torch.eye(self.extractor.features, device=lesson.device)
        each = [features[sample.labels == label] for label in range(lesson.classes)]
        covariances = [own.T.cov(correction=int(len(own) > 1)) + floor for own in each]
        roots = torch.linalg.cholesky_ex(torch.stack(covariances)).L
        own = {"means": torch.stack([own.mean(dim=0) for own in each]), "roots": roots}
        self.gaussians.append({name: part.float() for name, part in own.items()})

    @torch.enable_grad()
    def _align(self) -> None:
        """Train the aligned heads on sampled features. Older means shrink by up to a tenth."""
        means, roots = (self.gaussians.read()[name] for name in ("means", "roots"))
        sizes = torch.tensor(self.task_sizes, device=means.device)
        means = means * (0.9 + 0.1 * (torch.repeat_interleave(sizes)[:, None] + 1) / len(sizes))
        weights = [*self.aligned.parameters()]
        solver = torch.optim.SGD(weights, momentum=_MOMENTUM, weight_decay=_WEIGHT_DECAY)
        for epoch in range(self.alignment_epochs):
            factor = (1 + math.cos(math.pi * epoch / self.alignment_epochs)) / 2
            solver.param_groups[0]["lr"] = self.head_lr * factor
            noise = torch.randn(len(means), _SAMPLES, means.shape[1], device=means.device)
            drawn = (means[:, None] + noise @ roots.mT).flatten(0, 1)
            for rows in torch.randperm(len(drawn), device=means.device).split(_SAMPLES):
                logits = self.aligned(drawn[rows])
                lengths = [own.norm(dim=1) for own in logits.split([*self.task_sizes], dim=1)]
                logits = logits / (torch.stack(lengths).mean(dim=0)[:, None] + 1e-7) / _TEMPERATURE
                F.cross_entropy(logits, rows // _SAMPLES).backward()
                solver.step()
                solver.zero_grad()
