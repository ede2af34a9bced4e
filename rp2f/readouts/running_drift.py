"""A stream's drift map, which improves with every window until the encoder changes again."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from rp2f.maths.regression import Pairs, drift_pull
from rp2f.networks.store import TensorStore
from rp2f.readouts.class_statistics import ClassStatistics


class RunningDrift(nn.Module):
    """One window has too few images for a good map, so this adds the sums of later windows."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.statistics = TensorStore(), TensorStore()  # from before the change
        self.pairs, self.applied = TensorStore(), TensorStore()

    def begin(
        self,
        encoder: Mapping[str, Tensor],
        known: ClassStatistics,
        pairs: Pairs,
        weight: Tensor,
        classes: int,
    ) -> None:
        """Record the `encoder` and statistics from before a change, and the map `weight`."""
        self.encoder.write(encoder)
        # Like all of a model's buffers, these must be on its device.
        self.statistics.write({name: t.to(weight.device) for name, t in known.written().items()})
        self.pairs.write(pairs._asdict())
        self.applied.write({"weight": weight, "classes": torch.tensor(classes).to(weight.device)})

    def refined(self, known: ClassStatistics, more: Pairs, with_errors: bool) -> ClassStatistics:
        """Refit the map with `more` pairs, and return `known` with the old sums mapped by it."""
        old = ClassStatistics.read({name: t.cpu() for name, t in self.statistics.read().items()})
        pairs, applied = Pairs(**self.pairs.read()).plus(more), self.applied.read()
        weight = pairs.ridge_towards_identity(drift_pull(int(applied["classes"]), with_errors))
        self.pairs.write(pairs._asdict())
        self.applied.write(applied | {"weight": weight})

        remapped, labels = old.mapped(weight), torch.arange(len(old.moments.counts))
        added_since = known.moments.plus(old.moments.mapped(applied["weight"]), labels, -1)
        is_old, features = torch.isin(known.keys, old.keys), known.features.clone()
        features[is_old] = remapped.features_of(known.keys[is_old])
        return replace(known, moments=added_since.plus(remapped.moments, labels), features=features)

    def end(self) -> None:
        for store in (self.encoder, self.statistics, self.pairs, self.applied):
            store.write({})
