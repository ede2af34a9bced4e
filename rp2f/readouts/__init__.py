"""From an encoder's features to class scores. A read-out never changes what a method learns."""

from rp2f.readouts.own import FeatureReadout

__all__ = ["FeatureReadout"]
