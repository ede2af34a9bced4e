"""Agglomerative clustering of many small sets at once."""

import torch
from torch import Tensor


def average_linkage(distances: Tensor, reaches: Tensor) -> Tensor:
    """Return each point's cluster [B, N], named by its first point.

    The two nearest clusters of a set merge while their mean distance is under the set's reach.
    SciPy would take a call for each set, which costs a model of many classes seconds.

    Args:
        distances: Between the points of each set [B, N, N]. Infinity fills a smaller set.
        reaches: One for each set [B].
    """
    sets, points, _ = distances.shape
    distances = distances.masked_fill(torch.eye(points, dtype=torch.bool), torch.inf)
    clusters, sizes = torch.arange(points).repeat(sets, 1), distances.new_ones(sets, points)
    while True:
        least, pairs = distances.flatten(1).min(dim=1)
        if not len(own := (least < reaches).nonzero().flatten()):
            return clusters
        both = torch.stack([pairs[own] // points, pairs[own] % points])
        kept, gone = both.sort(dim=0).values
        weights = sizes[own, both][..., None]
        merged = (weights * distances[own, both]).sum(dim=0) / weights.sum(dim=0)
        distances[own, kept] = distances[own, :, kept] = merged
        distances[own, gone] = distances[own, :, gone] = torch.inf
        sizes[own, kept] += sizes[own, gone]
        clusters[own] = torch.where(clusters[own] == gone[:, None], kept[:, None], clusters[own])
