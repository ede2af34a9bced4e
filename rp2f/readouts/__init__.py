"""Read-outs turn features into class scores, and never change what a method learns."""

from rp2f.readouts.base import FeatureReadout

__all__ = ["FeatureReadout"]
