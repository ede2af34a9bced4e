"""Plain torch modules. The names exported here are the `class_path`s of stored configurations."""

from rp2f.networks.backbone import Backbone
from rp2f.networks.pretrained import Pretrained
from rp2f.networks.resnet import ResNet

__all__ = ["Backbone", "Pretrained", "ResNet"]
