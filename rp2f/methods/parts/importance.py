"""How much the current task depends on each weight of a feature extractor."""

from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from rp2f.config.declaration import (
    IMMUTABLE,
    BatchSize,
    Count,
    NonNegative,
    Positive,
)
from rp2f.data.batches import Lesson
from rp2f.maths import curvature
from rp2f.maths.curvature import Batches
from rp2f.networks import replicas
from rp2f.networks.backbone import Backbone
from rp2f.networks.normalisation import eval_mode, normaliser_weights

Tensors = dict[str, Tensor]

_REFERENCE_BATCH = {"one-pass": 64, "perturbation": 1024}  # the latter is the authors'
_FULL_SAY = 256  # images


@dataclass
class Importance:
    """How importance is estimated.

    Args:
        estimator: `one-pass` reads all layers' absolute gradients at once. `perturbation` shifts
            one layer at a time, as the paper does, at one pass a layer. `fisher` squares per-image
            gradients. `identity` weighs all tasks equally.
        batches: How many augmented batches are measured.
        batch_size: Images in each of them, or fewer if they are larger than 64x64.
        shift: The paper's eta, by which `perturbation` shifts a layer's weights.
        floor: Added to every estimate.
    """

    # The lasting ones set its scale.
    estimator: Annotated[Literal["one-pass", "perturbation", "fisher", "identity"], IMMUTABLE] = (
        "one-pass"
    )
    batches: Count = 4
    batch_size: BatchSize = 64
    shift: Annotated[Positive, IMMUTABLE] = 1e-3
    floor: Annotated[NonNegative, IMMUTABLE] = 1e-6

    @property
    def unit(self) -> float:
        """In batches of the reference size, a gradient is divided by that, as the authors do."""
        return float(_REFERENCE_BATCH.get(self.estimator, 1) ** -1.5)

    def say(self, images: float) -> float:
        """A small task gets few steps, and so ends with large gradients that mean little."""
        return min(1.0, images / _FULL_SAY)

    def estimate(self, extractor: Backbone, head: nn.Module, lesson: Lesson) -> dict[str, Tensor]:
        """An importance for each of the extractor's parameters, which are left as they are.

        Normalisation scales and shifts get 1, so that fusion averages them over the tasks.
        """
        importance = {name: torch.ones_like(w) for name, w in extractor.named_parameters()}
        if self.estimator != "identity":
            size = min(self.batch_size, lesson.largest_batch)
            batches = [(x, y) for x, y, _ in islice(lesson.augmented(size), self.batches)]
            for name, value in self._measure(extractor, head, batches).items():
                importance[name] = (value * self.unit + self.floor) * self.say(len(lesson.labels))
            replicas.copy_first(importance.values())
        return importance

    @torch.no_grad()
    def _measure(self, extractor: Backbone, head: nn.Module, batches: Batches) -> Tensors:
        # An image has a gradient of its own only if it is normalised without its batch.
        with eval_mode(extractor, batch_statistics=self.estimator != "fisher"):
            if self.estimator == "perturbation":
                return self._perturb(extractor, head, batches)
            estimator = curvature.fisher if self.estimator == "fisher" else curvature.gradient
            return estimator(_loss(extractor, head), _measured(extractor), batches)

    def _perturb(self, extractor: Backbone, head: nn.Module, batches: Batches) -> Tensors:
        """A shift changes nothing before its own link, so each pass starts there."""
        links = extractor.chain()
        importance: Tensors = {}
        names = {id(weight): name for name, weight in extractor.named_parameters()}
        for index, link in enumerate(links):
            rest = nn.Sequential(*links[index:])
            weights = {f"0.{name}": weight for name, weight in _measured(link).items()}
            found = curvature.perturbation(_loss(rest, head), weights, batches, self.shift)
            importance |= {names[id(rest.get_parameter(n))]: value for n, value in found.items()}
            if links[index + 1 :]:
                state = _copied_state(link)
                batches = [(functional_call(link, state, x), y) for x, y in batches]
        return importance


def _measured(network: nn.Module) -> Tensors:
    skipped = normaliser_weights(network)
    return {name: w.detach() for name, w in network.named_parameters() if name not in skipped}


def _loss(network: nn.Module, head: nn.Module) -> curvature.Loss:
    state = _copied_state(network)

    def loss(changed: curvature.Weights, inputs: Tensor, labels: Tensor) -> Tensor:
        features = functional_call(network, {**state, **changed}, inputs)
        return F.cross_entropy(head(features), labels)

    return loss


def _copied_state(network: nn.Module) -> Tensors:
    """A pass under it leaves the network's running statistics as they are."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return weights | {name: buffer.clone() for name, buffer in network.named_buffers()}
