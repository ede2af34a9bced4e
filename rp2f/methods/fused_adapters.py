"""RP2F on a pretrained backbone, where the learner is the fused network plus low-rank adapters."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.config.declaration import IMMUTABLE, Count, NonNegative, Positive, Range, Share
from rp2f.config.options import EVERY_SCENARIO, Pooling
from rp2f.data.batches import Batch, Lesson
from rp2f.data.features import LessonFeatures
from rp2f.index.at_hand import shortfall, teaching_classes
from rp2f.methods.base import Losses, Method, OptimizerFactory, Phase, Training
from rp2f.methods.simplecil import set_to_class_means
from rp2f.networks import Backbone
from rp2f.networks.adapters import Adapters
from rp2f.networks.cached_activations import CachedActivations
from rp2f.networks.convolutions import observe_inputs
from rp2f.networks.halves import Layers
from rp2f.networks.normalisation import eval_mode

_SCALE = 8  # multiplies the cosines to give logits
_HEAD_RATE = 10  # relative to that of the adapters
_HEAD_IMAGES = 8  # images per class whose mean feature initialises the head
# A task with fewer classes gets a lower rate, or else all features would specialise in those few.
_FULL_RATE_CLASSES = 8


class Adapting(Method):
    """Train adapters on the backbone's upper half, through a cosine head.

    If the backbone is not pretrained, task 1 trains all of it instead, as under `Frozen`.
    """

    trains_heads = False  # the cosine head only serves the adapters
    records_spectrum = False
    step_cost = 0.4

    def __init__(self, rank: int, lr: float, patch_share: float) -> None:
        super().__init__()
        self.rank, self.lr, self.patch_share = rank, lr, patch_share

    def build(self, backbone: Backbone) -> None:
        super().build(backbone)
        self.adapters = Adapters(backbone.halves().layers(), self.rank)
        self.known_head = KnownClassesHead(backbone.features)

    def should_adapt(self, task: int, counts: Sequence[int]) -> bool:
        """Whether adapters should train on a task whose classes have these numbers of images."""
        raise NotImplementedError

    def from_scratch(self, task: int) -> bool:
        return task == 0 and not self.extractor.pretrained

    def trains_extractor(self, task: int, counts: Sequence[int]) -> bool:
        return self.from_scratch(task) or (self.should_adapt(task, counts) and bool(self.layers()))

    def adapts(self, lesson: Lesson) -> bool:
        trains = self.trains_extractor(lesson.earlier, lesson.counts)
        return trains and not self.from_scratch(lesson.earlier)

    def layers(self) -> Layers:
        """Return the upper half's layers that the backbone does not freeze."""
        own = self.extractor.halves().layers()
        return {name: layer for name, layer in own.items() if layer.weight.requires_grad}

    def heads_of(self, lesson: Lesson) -> list[nn.Linear]:
        """Return the heads whose rows are the lesson's classes, in the order of its labels."""
        known = [self.known_head.layer] if self.known_head.layer else []
        return [*(self.heads[task] for task in lesson.tasks), *known]

    def cached_activations(self, lesson: Lesson) -> CachedActivations | None:
        """Cache the lower half's outputs on unaugmented images, for training and the read-out."""
        if self.extractor not in lesson.cached_activations:
            rows = torch.arange(len(lesson.labels))
            if found := CachedActivations.of(self.extractor, lesson.plain(rows), len(rows)):
                lesson.cached_activations[self.extractor] = found
        return lesson.cached_activations.get(self.extractor)

    def begin_task(self, lesson: Lesson) -> None:
        if self.adapts(lesson):
            self.cached_activations(lesson)
            for name in self.layers():
                self.adapters[name].reset()
            rows = torch.cat([own[:_HEAD_IMAGES] for own in lesson.rows_by_class()])
            sample = LessonFeatures(self.extractor, lesson, rows, Pooling(unit_length=True))
            new = sum(self.task_sizes[task] for task in lesson.tasks)
            self.known_head.resize(max(0, lesson.classes - new), lesson.device)
            set_to_class_means(self.heads_of(lesson), sample)

    def phases(self, lesson: Lesson, factory: OptimizerFactory) -> list[Phase]:
        if self.from_scratch(lesson.earlier):
            return super().phases(lesson, factory)
        rate = self.lr * min(1, teaching_classes(lesson.counts) / _FULL_RATE_CLASSES)
        return [AdapterTraining(self, lesson, factory.adam(rate))] if self.adapts(lesson) else []


class FusedAdapters(Adapting):
    """Train adapters on the new task alone, then fuse them into the weights by importance."""

    name = "rp2f-adapters"
    revision = 2
    default_readout = "fitted"
    scenarios = EVERY_SCENARIO
    importance: Tensor  # the classes trained on so far: one number for all weights

    def __init__(
        self,
        rank: Annotated[int, Range(1, 256), IMMUTABLE] = 16,
        lr: Positive = 5e-4,
        start_importance: Annotated[NonNegative, IMMUTABLE] = 4.0,
        least_images: Count = 50,
        patch_share: Share = 0.5,
    ) -> None:
        """
        Args:
            rank: The rank of each layer's adapter.
            lr: Adam's rate.
            start_importance: How many classes the pretrained weights count as.
            least_images: How many images that the encoder has not trained on make it train.
            patch_share: The share of an image's patches that a ViT's adapters see in each step.
        """
        super().__init__(rank, lr, patch_share)
        self.start_importance, self.least_images = start_importance, least_images
        self.register_buffer("importance", torch.zeros(()))

    def should_adapt(self, task: int, counts: Sequence[int]) -> bool:
        return not shortfall(sum(counts), counts, self.least_images)

    def end_task(self, lesson: Lesson) -> None:
        """Take RP2F's steps 2 and 3. Step 1 trained the adapters, and the read-out does step 4."""
        classes = teaching_classes(lesson.counts)
        if self.trains_extractor(lesson.earlier, lesson.counts):
            self.importance += classes - lesson.repeated  # step 2
        if self.adapts(lesson):
            share = classes / max(classes, self.start_importance + self.importance.item())
            self.adapters.fold_into(self.layers(), share)  # step 3 (Eq. 11)
        self.known_head.resize(0, lesson.device)


class KnownClassesHead(nn.Module):
    """The rows of the cosine head for a lesson's known classes. Between lessons it has none."""

    layer: nn.Linear | None

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features, self.layer = features, None

    def resize(self, classes: int, device: torch.device | None = None) -> None:
        self.layer = nn.Linear(self.features, classes).to(device) if classes else None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        weight = state_dict.get(f"{prefix}layer.weight")
        classes = 0 if weight is None else weight.numel() // self.features
        if classes != (self.layer.out_features if self.layer else 0):
            self.resize(classes)


class AdapterTraining(Training):
    """Trains the adapters and the new head with Adam, under a cosine schedule."""

    method: Adapting
    cache: CachedActivations | None = None

    def __init__(self, method: Adapting, lesson: Lesson, factory: OptimizerFactory) -> None:
        super().__init__(method, lesson, factory)
        self.halves, layers, called = method.extractor.halves(), method.layers(), set[str]()
        # Some attention layers read their children's weights, and never call them.
        with observe_inputs(layers, lambda name, _: called.add(name)):
            LessonFeatures(method.extractor, lesson, torch.arange(1)).extracted()
        self.layers = {name: layer for name, layer in layers.items() if name in called}
        self.groups = [
            *((head, _HEAD_RATE * factory.lr) for head in method.heads_of(lesson)),
            *((method.adapters[name], None) for name in self.layers),
        ]
        self.losses = self.cosine_losses

    def on_train_start(self) -> None:
        cache = self.method.cached_activations(self.lesson)
        self.cache = None if self.lesson.augmentation else cache

    def on_train_end(self) -> None:
        self.cache = None

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        for group in [] if self.factory.scheduler else self.trainer.optimizers[0].param_groups:
            group["lr"] = group["initial_lr"] * (1 + math.cos(math.pi * self.progress)) / 2

    def cosine_losses(self, batch: Batch) -> Losses:
        method, cache = self.method, self.cache
        with eval_mode(method.extractor), method.adapters.applied(self.layers):
            hidden = cache.outputs[batch.rows] if cache else self.halves.lower(batch.images)
            hidden = self.halves.with_fewer_patches(hidden, method.patch_share)
            features = _SCALE * F.normalize(self.halves.upper(hidden).float())
        heads = method.heads_of(self.lesson)
        logits = torch.cat([F.linear(features, F.normalize(h.weight), h.bias) for h in heads], 1)
        return {"cross_entropy": method.cross_entropy(logits, batch.labels)}
