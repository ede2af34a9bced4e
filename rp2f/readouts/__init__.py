"""From an encoder's features to class scores. A read-out never changes what a method learns."""

from rp2f.readouts.feature_readout import FeatureReadout

__all__ = ["FeatureReadout"]
