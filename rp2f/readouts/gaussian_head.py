"""A head that chooses among the classes of all tasks."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rp2f.maths.calibration import cross_validated, temperature
from rp2f.maths.gaussian import Gaussians
from rp2f.networks.store import TensorStore


class GaussianHead(TensorStore):
    """Linear discriminant analysis on stored class statistics. It is fitted in float64."""

    def follow(self, new_from_old: Tensor) -> None:
        """Carry the statistics along the features' drift."""
        moved = self._gaussians().mapped(new_from_old)
        stored = self.read()
        stored["means"].copy_(moved.means)
        stored["covariance"].copy_(moved.covariance)

    def add(self, features: Tensor, labels: Tensor, classes: int, device: torch.device) -> None:
        """Take in a task's classes, and scale the logits so that their softmax is calibrated."""
        known = self._gaussians() if self.read() else None

        def including(rows: Tensor | slice) -> Gaussians:
            new = Gaussians.fit(features[rows], labels[rows], classes)
            return known.joined(new) if known else new

        def logits_of(kept: Tensor, held: Tensor) -> Tensor:
            return F.linear(features[held], *including(kept).discriminant())

        everything = including(slice(None))
        # Each task measures the temperature on its own images; they are averaged by their number.
        log_temperature = self.read()["log_temperature"].item() if known else 0.0
        if unseen := cross_validated(logits_of, labels):
            logits, truths = unseen
            measured = math.log(temperature(logits, truths + len(everything.means) - classes))
            log_temperature += (measured - log_temperature) * len(labels) / everything.count
        weight, bias = (part / math.exp(log_temperature) for part in everything.discriminant())
        tensors = {
            "means": everything.means,
            "covariance": everything.covariance,
            "log_temperature": torch.tensor(log_temperature),
            "weight": weight,
            "bias": bias,
        }
        count = torch.tensor(everything.count, device=device)
        self.write({n: t.float().to(device) for n, t in tensors.items()} | {"count": count})

    def _gaussians(self) -> Gaussians:
        stored = self.read()
        means, covariance = (stored[name].cpu().double() for name in ("means", "covariance"))
        return Gaussians(means, covariance, int(stored["count"]))
