"""How much the current task depends on each weight of a feature extractor."""

from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from rp2f.config.declaration import IMMUTABLE, BatchSize, Count, NonNegative, Positive
from rp2f.data.batches import Lesson
from rp2f.maths import curvature
from rp2f.maths.curvature import Batches
from rp2f.networks import Backbone, replicas
from rp2f.networks.normalisation import eval_mode, normaliser_weights

Tensors = dict[str, Tensor]
Estimator = Literal["one-pass", "perturbation", "fisher", "identity"]

# As in the authors' code, a gradient on a batch of this size is divided by that size (their 1024).
_REFERENCE_BATCH = {"one-pass": 64, "perturbation": 1024}
# A smaller task counts for less: it gets few steps, and ends with large gradients that mean little.
_FULL_WEIGHT_IMAGES = 256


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

    # The immutable options set the scale of the stored importance.
    estimator: Annotated[Estimator, IMMUTABLE] = "one-pass"
    batches: Count = 4
    batch_size: BatchSize = 64
    shift: Annotated[Positive, IMMUTABLE] = 1e-3
    floor: Annotated[NonNegative, IMMUTABLE] = 1e-6

    def estimate(self, extractor: Backbone, head: nn.Module, lesson: Lesson) -> dict[str, Tensor]:
        """Return an importance for each of the extractor's parameters, without changing them.

        Normalisation scales and shifts get 1, so that fusion averages them over the tasks.
        """
        importance = {name: torch.ones_like(w) for name, w in extractor.named_parameters()}
        if self.estimator != "identity":
            size = min(self.batch_size, lesson.largest_batch)
            batches = [(x, y) for x, y, _ in islice(lesson.augmented(size), self.batches)]
            unit = _REFERENCE_BATCH.get(self.estimator, 1) ** -1.5
            task_weight = min(1.0, len(lesson.labels) / _FULL_WEIGHT_IMAGES)
            for name, value in self._measure(extractor, head, batches).items():
                importance[name] = (value * unit + self.floor) * task_weight
            replicas.copy_first(importance.values())
        return importance

    @torch.no_grad()
    def _measure(self, extractor: Backbone, head: nn.Module, batches: Batches) -> Tensors:
        # An image has a gradient of its own only if it is normalised without its batch.
        with eval_mode(extractor, batch_statistics=self.estimator != "fisher"):
            if self.estimator == "perturbation":
                return self._perturb(extractor, head, batches)
            estimator = curvature.fisher if self.estimator == "fisher" else curvature.gradient
            return estimator(_loss(extractor, head), _measured_weights(extractor), batches)

    def _perturb(self, extractor: Backbone, head: nn.Module, batches: Batches) -> Tensors:
        """Shift each layer in turn. Earlier blocks are unaffected, so passes start at its own."""
        blocks = extractor.chain()
        importance: Tensors = {}
        names = {id(weight): name for name, weight in extractor.named_parameters()}
        for index, block in enumerate(blocks):
            rest = nn.Sequential(*blocks[index:])
            weights = {f"0.{name}": weight for name, weight in _measured_weights(block).items()}
            found = curvature.perturbation(_loss(rest, head), weights, batches, self.shift)
            importance |= {names[id(rest.get_parameter(n))]: value for n, value in found.items()}
            if blocks[index + 1 :]:
                state = _copied_state(block)
                batches = [(functional_call(block, state, x), y) for x, y in batches]
        return importance


def _measured_weights(network: nn.Module) -> Tensors:
    skipped = normaliser_weights(network)
    return {name: w.detach() for name, w in network.named_parameters() if name not in skipped}


def _loss(network: nn.Module, head: nn.Module) -> curvature.Loss:
    state = _copied_state(network)

    def loss(changed: curvature.Weights, inputs: Tensor, labels: Tensor) -> Tensor:
        features = functional_call(network, {**state, **changed}, inputs)
        return F.cross_entropy(head(features), labels)

    return loss


def _copied_state(network: nn.Module) -> Tensors:
    """Return a state with copied buffers, so that a pass leaves the running statistics alone."""
    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    return weights | {name: buffer.clone() for name, buffer in network.named_buffers()}
