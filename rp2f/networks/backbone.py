"""What every feature extractor provides."""

from torch import nn


class Backbone(nn.Module):
    """A feature extractor: RGB images [N, 3, H, W] in, [N, features] out."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
