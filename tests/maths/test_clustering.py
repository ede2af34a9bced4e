import torch
from scipy.cluster.hierarchy import fcluster, linkage

from rp2f.maths.clustering import average_linkage


def test_each_set_is_clustered_as_scipy_clusters_it():
    points, reaches = torch.randn(40, 12, 2).double(), 3 * torch.rand(40).double()
    sizes = torch.randint(2, 13, (40,))
    filled = torch.arange(12) < sizes[:, None]
    distances = torch.cdist(points, points).where(filled[:, None] & filled[..., None], torch.inf)
    found = average_linkage(distances, reaches)
    for own, clusters, size, reach in zip(points, found, sizes, reaches, strict=True):
        names = fcluster(linkage(own[:size].numpy(), "average"), reach.item(), "distance").tolist()
        assert clusters.tolist() == [*map(names.index, names), *range(size, 12)]
