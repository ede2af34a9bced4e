"""A frozen copy of a network, to distil from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rp2f.networks.backbone import Backbone
from rp2f.networks.network import Heads
from rp2f.networks.normalisation import eval_mode
from rp2f.networks.store import TensorStore


class Teacher(nn.Module):
    """It is always in evaluation mode, and gradients pass through it to its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.extractor = TensorStore()
        self.classifier = TensorStore()

    def copy(self, extractor: Backbone, heads: Heads, tasks: Sequence[int]) -> None:
        self.extractor.write(extractor.state_dict())
        weights, biases = ([getattr(heads[t], part) for t in tasks] for part in ("weight", "bias"))
        self.classifier.write({"weight": torch.cat(weights), "bias": torch.cat(biases)})

    def discard(self) -> None:
        self.extractor.write({})
        self.classifier.write({})

    def features(self, student: Backbone, images: Tensor) -> Tensor:
        """The student lends its architecture."""
        with eval_mode(student):
            return student.forward_with(self.extractor.read(), images)

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, **self.classifier.read())
